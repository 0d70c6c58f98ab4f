-- Every step of the Redis store. Redis cannot roll a script back, so each step checks all it needs before it writes.
--
-- KEYS  the format marker, this step's receipt, the shared state, then six keys for each scope (a conversation, or the
--       shared one):
--   state    hash: the id of a counter with no window -> its sum; "epoch" and "version" of the journal
--   journal  list of entries
--   calls    sorted set, all scores 0: id LF expiry ticket. One counter's calls are a range, oldest first.
--   due      sorted set: id LF ticket, scored by expiry. Finds a ticket's call, and the calls that have run out.
--   amounts  hash, only for calls whose amount is not one: a member of `calls` -> its amount, and a counter's id ->
--            the number of such calls and their sum
--   values   hash: key -> value
-- ARGV  the request as JSON, then its entry's text, keys and values, or the keys to look up. A counter's id is JSON, so
--       it holds no line feed.
--
-- The shared state also holds the ledger that losses.py describes, so that neither can be evicted without the other:
--   ledger   the store's id, the number and time of its latest write, when a loss was last accepted, the time of a write
--            that is marked as lost, when the keys of the shared windows expire, and how many they are. 0 is no time.
--   w0, w1   and so on: the time of each of the latest writes, by its number's remainder
--
-- Format 1 had whole sums and lacked the last two keys, and format 2 lacked the ledger. Their data is valid as it is,
-- and the first write marks it as 3.

local FORMAT, MARK = 3, 'agent-statusbar '
local call = redis.call
local request = cjson.decode(ARGV[1])
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function refuse(why) error({err = 'STATUSBAR ' .. why}) end
local function stamp(time) return string.format('%016.0f', time) end
local function digits(number) return string.format(number < 2 ^ 31 and '%d' or '%.0f', number) end -- %d is quicker

-- Lua's numbers are floats, so an exact amount is three of them: multiples of 10^14, ones, and billionths.
local ZERO, ONE = {0, 0, 0}, {0, 1, 0}

local function parse(text)
  if #text <= 14 and text:find('^%d+$') then return {0, tonumber(text), 0} end
  local whole, fraction = text:match('^(%d+)%.?(%d*)$')
  if not whole or #fraction > 9 then refuse('is damaged: a count is not a number') end
  fraction = fraction == '' and 0 or fraction * 10 ^ (9 - #fraction)
  if #whole <= 14 then return {0, tonumber(whole), fraction} end
  return {tonumber(whole:sub(1, -15)), tonumber(whole:sub(-14)), fraction}
end

local function show(a)
  local whole = a[1] > 0 and string.format('%.0f%014.0f', a[1], a[2]) or digits(a[2])
  return a[3] > 0 and whole .. string.format('.%09d', a[3]):gsub('0+$', '') or whole
end

local function add(a, b)
  local high, ones, billionths = a[1] + b[1], a[2] + b[2], a[3] + b[3]
  if billionths >= 1e9 then ones, billionths = ones + 1, billionths - 1e9 end
  if ones >= 1e14 then high, ones = high + 1, ones - 1e14 end
  return {high, ones, billionths}
end

local function subtract(a, b) -- never below zero
  local high, ones, billionths = a[1] - b[1], a[2] - b[2], a[3] - b[3]
  if billionths < 0 then ones, billionths = ones - 1, billionths + 1e9 end
  if ones < 0 then high, ones = high - 1, ones + 1e14 end
  return high < 0 and ZERO or {high, ones, billionths}
end

local function exceeds(a, b)
  if a[1] ~= b[1] then return a[1] > b[1] end
  if a[2] ~= b[2] then return a[2] > b[2] end
  return a[3] > b[3]
end

local marker = redis.pcall('GET', KEYS[1])
if marker and marker ~= MARK .. FORMAT and marker ~= MARK .. 2 and marker ~= MARK .. 1 then
  local found = type(marker) == 'string' and tonumber(marker:match('^agent%-statusbar (%d+)$'))
  if found and found > FORMAT then
    refuse('has format ' .. found .. ", newer than this release's " .. FORMAT .. '; upgrade agent-statusbar')
  end
  refuse("holds another program's data under this prefix, or is damaged; choose another ?prefix=")
end
if not marker and request.existing then refuse('does not exist under this prefix in this database') end

local LEDGER = '^(%x+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$'
local step, seen = request.step, request.seen -- the worker's latest write: its time, number and store
local function slot(number) return 'w' .. number % request.kept end
local stored = redis.pcall('HMGET', KEYS[3], 'ledger', slot(seen[2]))
if stored.err then refuse("is damaged, or holds another program's data: see the key " .. KEYS[3]) end
local store, number, written, accepted, lost, windows, held_keys = KEYS[2]:sub(-16), 0, 0, 0, 0, 0, 0
if stored[1] then
  store, number, written, accepted, lost, windows, held_keys = stored[1]:match(LEDGER)
  if not store then refuse('is damaged: its ledger cannot be read') end
  number, written, accepted, lost, windows = number + 0, written + 0, accepted + 0, lost + 0, windows + 0
end
local microseconds, has_written = clock[1] * 1e6 + clock[2], false

-- `%d` takes a C long, which holds a time in microseconds only where it has 64 bits.
local LONG = string.format('%d', 2 ^ 40) == '1099511627776' and '%d ' or '%.0f '

local function save_ledger(...)
  local times = string.format(LONG:rep(5), number, written, accepted, lost, windows)
  call('HSET', KEYS[3], 'ledger', store .. ' ' .. times .. held_keys, ...)
  if marker ~= MARK .. FORMAT then call('SET', KEYS[1], MARK .. FORMAT) end
end

local function mark_loss(time)
  if time > lost then
    lost = time
    save_ledger()
  end
  refuse('has lost the write of ' .. digits(lost))
end

local is_held = seen[3] == store and (tonumber(stored[2]) == seen[1] or seen[2] <= number - request.kept)
local missing = (is_held or seen[1] <= accepted) and 0 or seen[1]
if step ~= 'accept_loss' and lost + missing > 0 then mark_loss(missing) end

local function exists(key, expected)
  local found = call('TYPE', key).ok
  if found ~= 'none' and (found ~= expected or not (marker or stored[1])) then
    refuse("is damaged, or holds another program's data: see the key " .. key)
  end
  return found ~= 'none'
end

local PAGE = 1000 -- Lua unpacks no more than a few thousand values
local scopes = {}
for first = 4, #KEYS, 6 do
  local scope = {
    state = KEYS[first], journal = KEYS[first + 1], calls = KEYS[first + 2], due = KEYS[first + 3],
    amounts = KEYS[first + 4], values = KEYS[first + 5], walked = 0, plain = {}, plain_ids = {},
  }
  scopes[#scopes + 1] = scope
  local is_shared = #scopes == request.shared
  if not is_shared then exists(scope.state, 'hash') end
  scope.has_journal = not is_shared and exists(scope.journal, 'list')
  local window_keys = call('EXISTS', scope.calls, scope.due, scope.amounts)
  if is_shared and windows > now and window_keys < held_keys + 0 then
    if step ~= 'accept_loss' then mark_loss(written) end
    call('UNLINK', scope.calls, scope.due, scope.amounts) -- those that were not evicted are of no use alone
    window_keys, windows, missing = 0, 0, written
  end
  scope.has_calls, scope.has_amounts = window_keys > 0, window_keys > 2 and exists(scope.amounts, 'hash')
  if scope.has_calls and not (exists(scope.calls, 'zset') and exists(scope.due, 'zset')) then
    refuse('is damaged: part of the keys of its windows are gone')
  end
end
if #ARGV > 2 then exists(scopes[request.journal or 1].values, 'hash') end

-- `ceiling` is the most that a counter may hold for the charge to fit: false for no limit, and '-' if it never fits.
local counters = {}
for index, fields in ipairs(request.counters) do
  local amount, ceiling = fields[4], fields[5]
  counters[index] = {
    scope = scopes[fields[1]], id = fields[2], window = fields[3], amount = amount == '1' and ONE or parse(amount),
    never = ceiling == '-', ceiling = ceiling and ceiling ~= '-' and parse(ceiling), used = false,
  }
  local scope = counters[index].scope
  if fields[3] == 0 then
    table.insert(scope.plain, counters[index])
    table.insert(scope.plain_ids, fields[2])
  end
end

-- The range of a counter's calls that have not expired. ':' sorts just after the digits.
local FIRST_LIVE = stamp(now + 1)
local function live(id) return '[' .. id .. '\n' .. FIRST_LIVE, '(' .. id .. '\n:' end
local function expiry_of(id, member) return tonumber(member:sub(#id + 2, #id + 17)) end

-- How many of a counter's calls, expired or not, have an amount other than one, and their sum.
local function weighted(scope, id)
  local text = scope.has_amounts and call('HGET', scope.amounts, id)
  if not text then return 0, ZERO end
  local count, sum = text:match('^(%d+) (.*)$')
  return tonumber(count), parse(sum or '')
end

-- Visit a range of calls, oldest first, with each one's amount (false for one), until the visitor returns something.
local function walk(scope, from, to, visit)
  local size = 8
  while true do
    local members = call('ZRANGEBYLEX', scope.calls, from, to, 'LIMIT', '0', digits(size))
    if #members == 0 then return end
    for at, text in ipairs(call('HMGET', scope.amounts, unpack(members))) do
      local found = visit(members[at], text and parse(text))
      if found then return found end
    end
    if #members < size then return end
    from, size = '(' .. members[size], math.min(4 * size, PAGE)
  end
end

local function used_in_window(scope, id)
  if not scope.has_calls then return ZERO end
  local from, to = live(id)
  local calls = call('ZLEXCOUNT', scope.calls, from, to)
  if calls == 0 then return ZERO end
  local count, sum = weighted(scope, id)
  if count == 0 then return {0, calls, 0} end
  walk(scope, '[' .. id .. '\n', '(' .. from:sub(2), function(_, amount)
    scope.walked = scope.walked + 1
    if amount then count, sum = count - 1, subtract(sum, amount) end
  end)
  if count > calls then refuse('is damaged: a window has lost calls') end
  return add(sum, {0, calls - count, 0})
end

-- Run a command on a key and many arguments, a page at a time, and return all its replies.
local function call_paged(command, key, arguments, first)
  local replies = {}
  for at = first or 1, #arguments, PAGE do
    local reply = call(command, key, unpack(arguments, at, math.min(at + PAGE - 1, #arguments)))
    if type(reply) == 'table' then
      for index = 1, #reply do replies[#replies + 1] = reply[index] end
    end
  end
  return replies
end

local function read_counters()
  for _, scope in ipairs(scopes) do
    for at, text in ipairs(call_paged('HMGET', scope.state, scope.plain_ids)) do
      scope.plain[at].used = text and parse(text) or ZERO
    end
  end
  for _, counter in ipairs(counters) do
    if counter.window > 0 then counter.used = used_in_window(counter.scope, counter.id) end
  end
end

-- The call of a full window that must expire before the charge fits.
local function blocking_call(counter)
  local scope, left, from, to = counter.scope, counter.used, live(counter.id)
  if weighted(scope, counter.id) == 0 then
    return call('ZRANGEBYLEX', scope.calls, from, to, 'LIMIT', left[2] - counter.ceiling[2] - 1, 1)[1]
  end
  return walk(scope, from, to, function(member, amount)
    left = subtract(left, amount or ONE)
    return not exceeds(left, counter.ceiling) and member
  end)
end

-- The verdict, then each counter's sum and the milliseconds until it has room (-1 if that does not apply).
-- They go as one line, which the client reads far sooner than a list.
local function report(verdict)
  local reply = {digits(verdict)}
  for index, counter in ipairs(counters) do
    local is_full = counter.window > 0 and counter.ceiling and exceeds(counter.used, counter.ceiling)
    local blocking = is_full and blocking_call(counter)
    reply[2 * index] = show(counter.used)
    reply[2 * index + 1] = blocking and digits(expiry_of(counter.id, blocking) - now) or '-1'
  end
  return table.concat(reply, ' ')
end

-- Saving a counter or adding a call twice is the same as doing it once, so two charges may name one counter.
local function save_plain()
  for _, scope in ipairs(scopes) do
    local fields = {}
    for _, counter in ipairs(scope.plain) do
      if exceeds(counter.used, ZERO) then
        fields[#fields + 1], fields[#fields + 2] = counter.id, show(counter.used)
      else
        call('HDEL', scope.state, counter.id)
      end
    end
    call_paged('HSET', scope.state, fields)
  end
end

local function add_call(counter, ticket, expiry)
  local scope, id = counter.scope, counter.id
  local member = id .. '\n' .. stamp(expiry) .. ticket
  scope.has_calls = true
  call('ZADD', scope.due, digits(expiry), id .. '\n' .. ticket)
  if call('ZADD', scope.calls, '0', member) == 0 or counter.amount == ONE then return end
  local count, sum = weighted(scope, id)
  scope.has_amounts = true
  call('HSET', scope.amounts, member, show(counter.amount), id, (count + 1) .. ' ' .. show(add(sum, counter.amount)))
end

local function remove_call(scope, id, ticket, expiry)
  local member = id .. '\n' .. stamp(expiry) .. ticket
  call('ZREM', scope.calls, member)
  call('ZREM', scope.due, id .. '\n' .. ticket)
  local amount = scope.has_amounts and call('HGET', scope.amounts, member)
  if not amount then return end
  local count, sum = weighted(scope, id)
  call('HDEL', scope.amounts, member, id)
  if count > 1 then call('HSET', scope.amounts, id, (count - 1) .. ' ' .. show(subtract(sum, parse(amount)))) end
end

-- A step that is sent again, because its reply was lost, finds its receipt and is not done twice.
local function done_before() return call('EXISTS', KEYS[2]) == 1 end

-- A server that is out of memory refuses a script's first write or none. Steps that add data therefore sign first,
-- and steps that free it sign last.
local function sign()
  call('SET', KEYS[2], '1', 'PX', request.receipt)
  has_written = true
end

local function is_stale()
  return request.journal and (call('HGET', scopes[request.journal].state, 'version') or '""') ~= request.expects
end

local function write_entry()
  if not request.journal then return end
  local scope = scopes[request.journal]
  if not scope.has_journal then call('HSETNX', scope.state, 'epoch', KEYS[2]:sub(-16)) end
  call('RPUSH', scope.journal, ARGV[2])
  call_paged('HSET', scope.values, ARGV, 3)
end

-- Drop some expired calls, and restart the idle time. A conversation's keys all expire at the same instant.
local function tidy(index)
  local scope, deadline = scopes[index], math.huge
  if index ~= request.shared then
    if request.retention then deadline = now + request.retention end
    for _, key in ipairs({scope.state, scope.journal, scope.values}) do
      if request.retention then
        call('PEXPIREAT', key, digits(deadline))
      elseif call('PERSIST', key) == 0 and key == scope.state then
        break
      end
    end
  end
  local last = scope.has_calls and call('ZRANGE', scope.due, '-1', '-1', 'WITHSCORES')[2]
  if not last then return end
  local limit = 64 + #counters + math.min(scope.walked, PAGE) -- so that a backlog is not read again at every step
  local expired = call('ZRANGEBYSCORE', scope.due, '-inf', digits(now), 'WITHSCORES', 'LIMIT', '0', digits(limit))
  for at = 1, #expired, 2 do
    local id, ticket = expired[at]:match('^(.-)\n(.*)$')
    remove_call(scope, id, ticket, tonumber(expired[at + 1]))
  end
  if index == request.shared then windows = tonumber(last) end
  deadline = digits(math.min(deadline, tonumber(last)))
  call('PEXPIREAT', scope.calls, deadline)
  call('PEXPIREAT', scope.due, deadline)
  if scope.has_amounts then call('PEXPIREAT', scope.amounts, deadline) end
end

local ADMITTED, STALE = -1, -2
local steps = {}

function steps.admit()
  local repeated = done_before()
  if not repeated and is_stale() then return tostring(STALE) end
  read_counters()
  if repeated then return report(ADMITTED) end
  for index, counter in ipairs(counters) do
    if counter.never or counter.ceiling and exceeds(counter.used, counter.ceiling) then return report(index - 1) end
  end
  sign()
  for _, counter in ipairs(counters) do
    counter.used = add(counter.used, counter.amount)
    if counter.window > 0 and exceeds(counter.amount, ZERO) then
      add_call(counter, request.ticket, now + counter.window)
    end
  end
  save_plain()
  local reply = report(ADMITTED)
  write_entry()
  for index = 1, #scopes do tidy(index) end
  return reply
end

function steps.usage()
  read_counters()
  return report(ADMITTED)
end

function steps.refund()
  if done_before() then return 1 end
  read_counters()
  sign()
  for _, counter in ipairs(counters) do
    counter.used = subtract(counter.used, counter.amount)
    local expiry = counter.window > 0 and call('ZSCORE', counter.scope.due, counter.id .. '\n' .. request.ticket)
    if expiry then remove_call(counter.scope, counter.id, request.ticket, tonumber(expiry)) end
  end
  save_plain()
  if request.journal and scopes[request.journal].has_journal then
    write_entry()
    tidy(request.journal)
  end
  return 1
end

function steps.append()
  if done_before() then return 1 end
  if is_stale() then return 0 end
  sign()
  write_entry()
  call('HSET', scopes[1].state, 'version', request.version)
  tidy(1)
  return 1
end

function steps.read()
  local epoch, version = unpack(call('HMGET', scopes[1].state, 'epoch', 'version'))
  local length = call('LLEN', scopes[1].journal)
  if (length > 0) ~= (epoch ~= false) then refuse("is damaged: part of a conversation's keys are gone") end
  local entries = call('LRANGE', scopes[1].journal, epoch == request.epoch and request.position or 0, -1)
  return {epoch or '', length, version or '""', entries}
end

function steps.lookup()
  return call_paged('HMGET', scopes[1].values, ARGV, 2)
end

function steps.forget()
  if done_before() then return 1 end
  call('UNLINK', unpack(KEYS, 4))
  sign()
  return 1
end

function steps.reset()
  if done_before() then return 1 end
  for _, counter in ipairs(counters) do
    local scope, id = counter.scope, counter.id .. '\n'
    call('HDEL', scope.state, counter.id)
    for _, member in ipairs(call('ZRANGEBYLEX', scope.calls, '[' .. id, '(' .. id .. ':')) do
      call('ZREM', scope.due, id .. member:sub(#id + 17))
      call('ZREM', scope.calls, member)
      if scope.has_amounts then call('HDEL', scope.amounts, member, counter.id) end
    end
  end
  sign()
  return 1
end

-- The new counter is written before the old one goes, since a key that is emptied would lose its expiry.
function steps.rename()
  if done_before() then return 1 end
  read_counters()
  sign()
  local old, new, scope = counters[1], counters[2], scopes[1]
  if old.window == 0 and exceeds(old.used, ZERO) then
    call('HSET', scope.state, new.id, show(add(old.used, new.used)))
    call('HDEL', scope.state, old.id)
  end
  for _, member in ipairs(call('ZRANGEBYLEX', scope.calls, '[' .. old.id .. '\n', '(' .. old.id .. '\n:')) do
    local ticket, expiry = member:sub(#old.id + 18), expiry_of(old.id, member)
    local amount = call('HGET', scope.amounts, member)
    new.amount = amount and parse(amount) or ONE
    add_call(new, ticket, expiry)
    remove_call(scope, old.id, ticket, expiry)
  end
  return 1
end

function steps.values()
  exists(scopes[1].values, 'hash')
  return call('HGETALL', scopes[1].values)
end

-- ARGV has the new entries, then keys and values.
function steps.rewrite()
  if done_before() then return 1 end
  local scope = scopes[1]
  local is_same = call('HGET', scope.state, 'epoch') == request.epoch and call('LLEN', scope.journal) == request.position
  if not is_same then return 0 end
  sign()
  for at, index in ipairs(request.indexes) do call('LSET', scope.journal, index, ARGV[at + 1]) end
  call_paged('HSET', scope.values, ARGV, #request.indexes + 2)
  call('HSET', scope.state, 'epoch', request.fresh, 'version', cjson.encode(request.fresh))
  return 1
end

function steps.list_keys()
  local pattern = KEYS[1]:gsub('store:format$', ''):gsub('%p', '\\%0') .. '*'
  local cursor, keys = unpack(call('SCAN', request.cursor or 0, 'MATCH', pattern, 'COUNT', 1000))
  return {cursor == '0' and '' or cursor, keys}
end

-- The two listings give a page of ids and sums, after the cursor for the next page ('' at the end).
function steps.list_plain()
  local cursor, page = unpack(call('HSCAN', scopes[1].state, request.cursor or 0, 'MATCH', '\\[*', 'COUNT', 1000))
  for at = 2, #page, 2 do page[at] = show(parse(page[at])) end
  return {cursor == '0' and '' or cursor, page}
end

function steps.list_windowed()
  local cursor, page = request.cursor or '-', {}
  for _ = 1, 500 do
    local member = call('ZRANGEBYLEX', scopes[1].calls, cursor, '+', 'LIMIT', 0, 1)[1]
    if not member then return {'', page} end
    local id = member:match('^(.-)\n')
    page[#page + 1] = id
    page[#page + 1] = show(used_in_window(scopes[1], id))
    cursor = '(' .. id .. '\n:'
  end
  return {cursor, page}
end

function steps.accept_loss()
  if done_before() then return 1 end -- a late copy must not accept a later loss
  sign()
  local had_loss = lost + missing > 0
  -- A clock that was set back must not leave the lost write in the future.
  accepted, lost = math.max(microseconds, lost, missing, written), 0
  return had_loss and 1 or 0
end

local reply = steps[step]()
if has_written then
  -- A step may have emptied a key of the windows, which is no loss.
  local shared = scopes[request.shared]
  if shared and shared.has_calls then held_keys = call('EXISTS', shared.calls, shared.due, shared.amounts) end
  number, written = number + 1, math.max(microseconds, written, accepted + 1)
  save_ledger(slot(number), string.format(LONG, written):sub(1, -2))
end
-- Every reply starts with the latest write. Where the rest is a line too, the two go as one.
local latest = string.format(LONG:rep(2), written, number) .. store
return type(reply) == 'string' and {ok = latest .. ' ' .. reply} or {latest, reply}
