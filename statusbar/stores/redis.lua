-- Every step of the Redis store. Redis cannot roll a script back, so each step checks all it needs before it writes.
--
-- KEYS  the format marker, this step's receipt, then four keys for each scope (a conversation, or the shared one):
--   state    hash: a counter's id -> its count; "epoch" and "version" of the journal
--   journal  list of entries
--   calls    sorted set, all scores 0: id LF expiry ticket. One counter's calls are a range, oldest first.
--   due      sorted set: id LF ticket, scored by expiry. Finds a ticket's call, and the calls that have run out.
-- ARGV  the request as JSON, then the text of its entry, if any. A counter's id is JSON, so it holds no line feed.

local FORMAT, MARK = 1, 'agent-statusbar '
local call = redis.call
local request = cjson.decode(ARGV[1])
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function refuse(why) error({err = 'STATUSBAR ' .. why}) end
local function stamp(time) return string.format('%016.0f', time) end
local function digits(number) return string.format('%.0f', number) end

local marker = redis.pcall('GET', KEYS[1])
if marker and marker ~= MARK .. FORMAT then
  local found = type(marker) == 'string' and tonumber(marker:match('^agent%-statusbar (%d+)$'))
  if found and found > FORMAT then
    refuse('has format ' .. found .. ", newer than this release's " .. FORMAT .. '; upgrade agent-statusbar')
  end
  refuse("holds another program's data under this prefix, or is damaged; choose another ?prefix=")
end
if not marker and request.existing then refuse('does not exist under this prefix in this database') end

local function exists(key, expected)
  local found = call('TYPE', key).ok
  if found ~= 'none' and (found ~= expected or not marker) then
    refuse("is damaged, or holds another program's data: see the key " .. key)
  end
  return found ~= 'none'
end

local scopes = {}
for first = 3, #KEYS, 4 do
  local scope = {state = KEYS[first], journal = KEYS[first + 1], calls = KEYS[first + 2], due = KEYS[first + 3]}
  scopes[#scopes + 1] = scope
  exists(scope.state, 'hash')
  scope.has_journal = #scopes ~= request.shared and exists(scope.journal, 'list')
  scope.has_calls = call('EXISTS', scope.calls, scope.due) > 0
  if scope.has_calls and not (exists(scope.calls, 'zset') and exists(scope.due, 'zset')) then
    refuse('is damaged: part of the keys of its windows are gone')
  end
end

local counters = {}
for index, fields in ipairs(request.counters or {}) do
  counters[index] = {scope = scopes[fields[1]], id = fields[2], window = fields[3], room = fields[4]}
end

local function count_of(text)
  if text and not text:match('^[1-9]%d*$') then refuse('is damaged: a count is not a number') end
  return tonumber(text or 0)
end

-- The range of a counter's calls that have not expired. ':' sorts just after the digits.
local function live(id) return '[' .. id .. '\n' .. stamp(now + 1), '(' .. id .. '\n:' end

local function used(counter)
  if counter.window > 0 then return call('ZLEXCOUNT', counter.scope.calls, live(counter.id)) end
  return count_of(call('HGET', counter.scope.state, counter.id))
end

-- The verdict, then each counter's count and the milliseconds until it has room (-1 if that does not apply).
-- They go as one line, which the client reads far sooner than a list.
local function report(verdict)
  local reply = {string.format('%d', verdict)}
  for _, counter in ipairs(counters) do
    local count, opens_in = counter.used or used(counter), -1
    if counter.window > 0 and counter.room and counter.room > 0 and count >= counter.room then
      local from, to = live(counter.id)
      local blocking = call('ZRANGEBYLEX', counter.scope.calls, from, to, 'LIMIT', count - counter.room, 1)[1]
      opens_in = tonumber(blocking:sub(#counter.id + 2, #counter.id + 17)) - now
    end
    reply[#reply + 1] = string.format('%d %d', count, opens_in)
  end
  return {ok = table.concat(reply, ' ')}
end

local function each_once(action)
  local seen = {}
  for _, counter in ipairs(counters) do
    local name = counter.scope.state .. counter.id
    if not seen[name] then action(counter) end
    seen[name] = true
  end
end

local function remove_call(scope, member, expiry)
  local id, ticket = member:match('^(.-\n)(.*)$')
  call('ZREM', scope.calls, id .. stamp(expiry) .. ticket)
  call('ZREM', scope.due, member)
end

-- A step that is sent again, because its reply was lost, finds its receipt and is not done twice.
local function done_before() return call('EXISTS', KEYS[2]) == 1 end

-- A server that is out of memory refuses a script's first write or none. Steps that add data therefore sign first,
-- and steps that free it sign last.
local function sign()
  call('SET', KEYS[2], '1', 'PX', request.receipt)
  if not marker then call('SET', KEYS[1], MARK .. FORMAT) end
end

local function is_stale()
  return request.journal and (call('HGET', scopes[request.journal].state, 'version') or '""') ~= request.expects
end

local function write_entry()
  if not request.journal then return end
  local scope = scopes[request.journal]
  if not scope.has_journal then call('HSETNX', scope.state, 'epoch', KEYS[2]:sub(-16)) end
  call('RPUSH', scope.journal, ARGV[2])
end

-- Drop some expired calls, and restart the idle time. A conversation's keys all expire at the same instant.
local function tidy(index)
  local scope, deadline = scopes[index], math.huge
  if index ~= request.shared then
    if request.retention then deadline = now + request.retention end
    for _, key in ipairs({scope.state, scope.journal}) do
      if request.retention then call('PEXPIREAT', key, digits(deadline)) else call('PERSIST', key) end
    end
  end
  local last = scope.has_calls and call('ZRANGE', scope.due, -1, -1, 'WITHSCORES')[2]
  if not last then return end
  local expired = call('ZRANGEBYSCORE', scope.due, '-inf', digits(now), 'WITHSCORES', 'LIMIT', 0, 64 + #counters)
  for at = 1, #expired, 2 do remove_call(scope, expired[at], tonumber(expired[at + 1])) end
  deadline = digits(math.min(deadline, tonumber(last)))
  call('PEXPIREAT', scope.calls, deadline)
  call('PEXPIREAT', scope.due, deadline)
end

local ADMITTED, STALE = -1, -2
local step = request.step

if step == 'admit' then
  if done_before() then return report(ADMITTED) end
  if is_stale() then return {ok = tostring(STALE)} end
  for index, counter in ipairs(counters) do
    counter.used = used(counter)
    if counter.room and counter.used >= counter.room then return report(index - 1) end
  end
  sign()
  each_once(function(counter)
    if counter.window == 0 then return call('HINCRBY', counter.scope.state, counter.id, '1') end
    local expiry = now + counter.window
    counter.scope.has_calls = true
    call('ZADD', counter.scope.calls, 0, counter.id .. '\n' .. stamp(expiry) .. request.ticket)
    call('ZADD', counter.scope.due, digits(expiry), counter.id .. '\n' .. request.ticket)
  end)
  for _, counter in ipairs(counters) do counter.used = counter.used + 1 end
  local reply = report(ADMITTED)
  write_entry()
  for index = 1, #scopes do tidy(index) end
  return reply

elseif step == 'usage' then
  return report(ADMITTED)

elseif step == 'refund' then
  if done_before() then return 1 end
  for _, counter in ipairs(counters) do counter.used = used(counter) end
  sign()
  each_once(function(counter)
    if counter.window > 0 then
      local member = counter.id .. '\n' .. request.ticket
      local expiry = call('ZSCORE', counter.scope.due, member)
      if expiry then remove_call(counter.scope, member, tonumber(expiry)) end
    elseif counter.used > 1 then
      call('HINCRBY', counter.scope.state, counter.id, -1)
    else
      call('HDEL', counter.scope.state, counter.id)
    end
  end)
  if request.journal and scopes[request.journal].has_journal then
    write_entry()
    tidy(request.journal)
  end
  return 1

elseif step == 'append' then
  if done_before() then return 1 end
  if is_stale() then return 0 end
  sign()
  write_entry()
  call('HSET', scopes[1].state, 'version', request.version)
  tidy(1)
  return 1

elseif step == 'read' then
  local epoch, version = unpack(call('HMGET', scopes[1].state, 'epoch', 'version'))
  local length = call('LLEN', scopes[1].journal)
  if (length > 0) ~= (epoch ~= false) then refuse("is damaged: part of a conversation's keys are gone") end
  local entries = call('LRANGE', scopes[1].journal, epoch == request.epoch and request.position or 0, -1)
  return {epoch or '', length, version or '""', entries}

elseif step == 'forget' then
  if done_before() then return 1 end
  call('UNLINK', unpack(KEYS, 3))
  sign()
  return 1

elseif step == 'reset' then
  if done_before() then return 1 end
  for _, counter in ipairs(counters) do
    local scope, id = counter.scope, counter.id .. '\n'
    call('HDEL', scope.state, counter.id)
    for _, member in ipairs(call('ZRANGEBYLEX', scope.calls, '[' .. id, '(' .. id .. ':')) do
      call('ZREM', scope.due, id .. member:sub(#id + 17))
      call('ZREM', scope.calls, member)
    end
  end
  sign()
  return 1

-- The two listings give a page of ids and counts, after the cursor for the next page ('' at the end).
elseif step == 'list_plain' then
  local cursor, page = unpack(call('HSCAN', scopes[1].state, request.cursor or 0, 'MATCH', '\\[*', 'COUNT', 1000))
  for at = 2, #page, 2 do page[at] = count_of(page[at]) end
  return {cursor == '0' and '' or cursor, page}

elseif step == 'list_windowed' then
  local cursor, page = request.cursor or '-', {}
  for _ = 1, 500 do
    local member = call('ZRANGEBYLEX', scopes[1].calls, cursor, '+', 'LIMIT', 0, 1)[1]
    if not member then return {'', page} end
    local id = member:match('^(.-)\n')
    page[#page + 1] = id
    page[#page + 1] = call('ZLEXCOUNT', scopes[1].calls, live(id))
    cursor = '(' .. id .. '\n:'
  end
  return {cursor, page}
end
