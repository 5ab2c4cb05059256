-- Compare and swap. Answers with an outcome and the time.
local record, receipt = KEYS[4], KEYS[5]
local key, value, prevRev, expires, owner, receiptMillis, admission = unpack(ARGV)

local function answer(outcome)
  return { outcome, int(now) }
end

if redis.call('EXISTS', receipt) == 1 then
  return answer('saved')
end

local oldRev, oldExpires, oldOwner = header(record)
if not oldRev then
  return answer('foreign')
end
if oldRev ~= prevRev then
  return answer('conflict')
end

-- admission is 'any' with no cap, 'ask' before the caller has found room, and
-- after that the time until which the room is held.
if admission ~= 'any' and owner ~= oldOwner then
  if admission == 'ask' then
    return answer(oldOwner == '' and 'adds' or 'moves')
  end
  if now > tonumber(admission) then
    return answer('late')
  end
end

-- A server that is out of memory refuses only a script's first write, and only
-- one that takes memory. A session in use must not expire for that reason, so a
-- record that is replaced by one of about its size starts with a write that
-- takes none. The slack is for numbers that gain digits.
local slack = 16
if oldRev ~= '0' and (owner == oldOwner or owner == '') then
  local last = math.max(#value - slack - 1, 0)
  if redis.call('GETRANGE', record, last, last) ~= '' then
    redis.call('DEL', receipt)
  end
end

-- Otherwise this is the first write, so a refusal changes nothing.
redis.call('SET', receipt, '1', 'PX', receiptMillis)
if expires == '0' then
  redis.call('SET', record, value)
else
  redis.call('SET', record, value, 'PXAT', expires)
end

if owner ~= oldOwner or expires ~= oldExpires then
  if oldOwner ~= '' and oldOwner ~= owner then
    unindex(oldOwner, key)
  end
  if owner ~= '' then
    redis.call('ZADD', expiry, expires == '0' and '+inf' or expires, owner .. ':' .. key)
    redis.call('ZADD', owners, 0, owner .. ':' .. key)
    redis.call('ZADD', keys, 0, key .. ':' .. owner)
  end
  tidy()
end
return answer('saved')
