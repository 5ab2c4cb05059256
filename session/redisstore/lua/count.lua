-- Answers with the number of owned records, then 1 if the numbers that follow
-- may still include expired records, and then the number that each of ARGV owns.
local function ownedBy(owner)
  return redis.call('ZLEXCOUNT', owners, '(' .. owner .. ':', '(' .. owner .. ';')
end

local reply = { int(redis.call('ZCOUNT', expiry, int(now), '+inf')), '0' }
local pruned = false
for i, owner in ipairs(ARGV) do
  local owned = ownedBy(owner)
  if owned > 0 and not pruned then
    pruned = true
    reply[2] = prune(128) and '1' or '0'
    owned = ownedBy(owner)
  end
  reply[2 + i] = tostring(owned)
end
return reply
