-- Puts entries in the queue of writes that want room under a cap, unless they
-- are in it. Answers with two numbers for each: how many entries are ahead of
-- it, and how many of those have the same owner.
-- An entry is OWNER:ID, scored by its arrival in microseconds.
local queue, lifeMillis, entries = KEYS[1], ARGV[1], { unpack(ARGV, 2) }

local function ownerOf(entry)
  return string.match(entry, '^[^:]*')
end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- A newcomer goes last even if the clock has stepped back.
local last = tonumber(redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2] or 0)
local scored, position = {}, {}
for i, entry in ipairs(entries) do
  scored[2 * i - 1], scored[2 * i] = string.format('%.0f', math.max(now, last) + i), entry
  position[entry] = i
end
redis.call('ZADD', queue, 'NX', unpack(scored))
redis.call('PEXPIRE', queue, lifeMillis)
redis.call('ZREMRANGEBYSCORE', queue, '-inf', string.format('%.0f', now - lifeMillis * 1000))

local reply, ahead, aheadByOwner = {}, 0, {}
local function answer(entry)
  local i = position[entry]
  reply[2 * i - 1], reply[2 * i] = tostring(ahead), tostring(aheadByOwner[ownerOf(entry)] or 0)
  position[entry] = nil
end
for _, entry in ipairs(redis.call('ZRANGE', queue, 0, -1)) do
  if position[entry] then
    answer(entry)
  end
  local owner = ownerOf(entry)
  ahead, aheadByOwner[owner] = ahead + 1, (aheadByOwner[owner] or 0) + 1
end
-- An entry that was too old has just been dropped, and is behind all the rest.
for entry in pairs(position) do
  answer(entry)
end
return reply
