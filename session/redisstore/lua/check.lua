-- Answers with the name and the error of each command that the server refuses.
-- With no argument it tries none, and shows only that its keys are allowed.
if not ARGV[1] then
  return {}
end

-- No write has this receipt, so none of the commands finds anything to change.
local absent = KEYS[5]
local needed = {
  { 'TIME' },
  { 'GET', absent },
  { 'GETRANGE', absent, 0, 0 },
  { 'EXISTS', absent },
  { 'SET', absent, '', 'XX' },
  { 'DEL', absent },
  { 'PERSIST', absent },
  { 'PEXPIRE', absent, 1 },
  { 'PEXPIREAT', absent, 1 },
  { 'ZADD', absent, 'XX', 0, '' },
  { 'ZREM', absent, '' },
  { 'ZREMRANGEBYSCORE', absent, 0, 0 },
  { 'ZCOUNT', absent, 0, 0 },
  { 'ZLEXCOUNT', absent, '-', '+' },
  { 'ZRANGE', absent, 0, 0 },
  { 'ZRANGEBYLEX', absent, '-', '+' },
  { 'ZRANGEBYSCORE', absent, 0, 0 },
  { 'ZSCORE', absent, '' },
}

local refused = {}
for _, command in ipairs(needed) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'OOM') then
    table.insert(refused, command[1])
    table.insert(refused, reply.err)
  end
end
return refused
