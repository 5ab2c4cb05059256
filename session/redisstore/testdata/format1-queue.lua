-- Joins the queue of writes that want room under a cap, unless already in it.
-- Answers with the number ahead, and how many of those have the same owner.
-- An entry is OWNER:ID, scored by its arrival in microseconds.
local queue, entry, lifeMillis = KEYS[1], ARGV[1], ARGV[2]

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- A newcomer goes last even if the clock has stepped back.
local last = tonumber(redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2] or 0)
redis.call('ZADD', queue, 'NX', string.format('%.0f', math.max(now, last + 1)), entry)
redis.call('PEXPIRE', queue, lifeMillis)
redis.call('ZREMRANGEBYSCORE', queue, '-inf', string.format('%.0f', now - lifeMillis * 1000))

local owner = string.match(entry, '^[^:]*:')
local ahead, sameOwner = 0, 0
for _, other in ipairs(redis.call('ZRANGE', queue, 0, -1)) do
  if other == entry then
    break
  end
  ahead = ahead + 1
  if string.sub(other, 1, #owner) == owner then
    sameOwner = sameOwner + 1
  end
end
return { tostring(ahead), tostring(sameOwner) }
