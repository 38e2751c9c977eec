-- One atomic step along a queue: find the run of jobs that the client has judged, move those that it
-- chose, and read on. docs/queues.md says why this keeps the order.
--
-- KEYS  the source list; if any job is to move, also the target list and the set of queue names
-- ARGV  the settings (JSON), the run's payloads, then the new payload of each job that is to move
-- Indexes into the list start at 0, and places in the run at 1.

local source, target, names = KEYS[1], KEYS[2], KEYS[3]
local step = cjson.decode(ARGV[1])

-- As redis.call, but a refusal names its command.
local function call(command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if type(reply) == 'table' and reply.err then
    error(reply.err .. ' (in ' .. command .. ' ' .. key .. ')', 0)
  end
  return reply
end

-- TIME is in none of @read, @write and @scripting. The client's clock misses only a delay on the way here.
local function seconds()
  local time = redis.pcall('TIME')
  return time.err and step.client_time or time[1] + time[2] / 1e6
end

local started = seconds()
local length

-- Workers pop, so the run has slid toward the head. Return the index just after it, searching backward
-- from `from`, or 0 if it is not there. The head may have cut off its beginning.
-- This is Knuth-Morris-Pratt, since a plain search is quadratic in a flood of identical jobs.
local function locate(from)
  local size, fallback, matched, bytes = step.run, {0}, 0, 0
  local function extend(count, payload)
    while count > 0 and payload ~= ARGV[size + 1 - count] do count = fallback[count] end
    return payload == ARGV[size + 1 - count] and count + 1 or 0
  end
  for count = 2, size do fallback[count] = extend(fallback[count - 1], ARGV[size + 2 - count]) end
  -- A run that repeats itself cannot be told from a later copy, which may have taken its place in a pause.
  if 2 * fallback[size] >= size and started > step.trusted_until then return 0 end

  local index = math.min(from, length)
  while index > 0 do
    if from - index - matched > step.reach or bytes > step.reach_bytes then return 0 end
    local chunk = call('LRANGE', source, math.max(index - step.chunk, 0), index - 1)
    for i = #chunk, 1, -1 do
      index, matched = index - 1, extend(matched, chunk[i])
      if matched == size then return index + size end
      if matched == 0 then bytes = bytes + #chunk[i] end
    end
  end
  return matched
end

-- Redis 6 cannot be asked. There, try the command on the set of names: if it is allowed, it fails on the type.
local allowed = redis.acl_check_cmd or function(command, _, ...)
  return redis.pcall(command, names, ...).err:find('WRONGTYPE')
end

-- Redis does not undo a script that fails halfway, so whatever can fail does so before the first job is touched.
local function check_writable()
  call('LLEN', target)
  call('SADD', names, step.target)
  for _, command in ipairs({{'RPUSH', target, ''}, {'LSET', source, '0', ''}, {'LREM', source, '1', ''}}) do
    if not allowed(unpack(command)) then
      error('ERR this user may not run ' .. command[1] .. ' on ' .. command[2], 0)
    end
  end
end

-- Return how many jobs moved, and how much of the run is dealt with.
local function move(first)
  local moved, done, lowest, highest = 0, step.run, nil, nil
  for i, place in ipairs(step.places) do
    local index = first + place - 1
    if index >= 0 then
      if moved == 0 then
        check_writable()
      elseif moved >= step.most_moves or (moved % 32 == 0 and seconds() - started > step.seconds) then
        done = place - 1
        break
      end
      call('RPUSH', target, ARGV[1 + step.run + i])
      -- A list cannot delete by index: mark these, and delete every mark in one pass from the nearer end.
      call('LSET', source, index, step.mark)
      moved, lowest, highest = moved + 1, lowest or index, index
    end
  end
  if moved > 0 then
    call('LREM', source, highest < length - lowest and moved or -moved, step.mark)
  end
  return moved, done
end

-- Return the payloads joined in sixteens, and their sizes in JSON: redis-py is slow to read many strings,
-- and Lua to build a long one.
local function read(cursor)
  local window, sizes, count, bytes = {}, {}, 0, 0
  while count < step.window and bytes < step.bytes do
    local chunk = call('LRANGE', source, cursor + count, cursor + count + step.chunk - 1)
    for _, payload in ipairs(chunk) do
      if bytes >= step.bytes then break end
      count, bytes = count + 1, bytes + #payload
      window[count], sizes[count] = payload, #payload
    end
    if #chunk < step.chunk then break end
  end
  local joined = {}
  for i = 1, count, 16 do joined[#joined + 1] = table.concat(window, '', i, math.min(i + 15, count)) end
  return joined, cjson.encode(sizes)
end

local function main()
  local after, moved, done, cursor = 0, 0, 0, 0
  length = call('LLEN', source)
  if step.run > 0 then
    local growth = length - step.length
    after = locate(step.after + math.min(growth, 0))
    -- Some plugins put jobs back at the head, which slides the run the other way.
    if after == 0 and growth > 0 then after = locate(step.after + growth) end
  end
  if after > 0 then
    moved, done = move(after - step.run)
    cursor = after - step.run + done - moved
  end
  return {done, moved, cursor, length - moved, tostring(started), read(cursor)}
end

-- An error that is returned reaches the client as it is, in every version of Redis.
local ok, reply = pcall(main)
return ok and reply or redis.error_reply(reply)
