-- Arguments: a file of requests, each ended by NUL; a file that lists them by number, in the order to send
-- them; the first number to put in place of "{id}"; and how many to send, or 0 to send until time is up.

local sequence, position = {}, 0
local next_id, before_id, after_id

local function read(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("*a")
  file:close()
  return text
end

local function next_in_sequence()
  position = position % #sequence + 1
  return sequence[position]
end

local function next_numbered()
  next_id = next_id + 1
  return before_id .. (next_id - 1) .. after_id
end

-- Inspecting responses is slow, so only a sweep does it.
local function sweep(next_request, total)
  local sent, answered, refused, encoded = -1, 0, 0, 0
  request = function()
    sent = sent + 1
    -- wrk asks for one request that it only parses. Past the end, an unfinished one parks the connection.
    if sent == 0 then return wrk.format() end
    return sent <= total and next_request() or "GET /"
  end
  response = function(status, headers)
    answered = answered + 1
    if status ~= 200 then refused = refused + 1 end
    if headers["Content-Encoding"] or headers["content-encoding"] then encoded = encoded + 1 end
    if answered == total then
      print(string.format('{"answered": %d, "refused": %d, "encoded": %d}', answered, refused, encoded))
      os.exit(0)
    end
  end
end

function init(args)
  local distinct = {}
  for text in read(args[1]):gmatch("%Z+") do distinct[#distinct + 1] = text end
  for number in read(args[2]):gmatch("%d+") do sequence[#sequence + 1] = distinct[tonumber(number)] end
  before_id, after_id = sequence[1]:match("^(.-){id}(.*)$")
  next_id = tonumber(args[3])
  request = before_id and next_numbered or next_in_sequence
  if tonumber(args[4]) > 0 then sweep(request, tonumber(args[4])) end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "microseconds": %d, "bytes": %d, "median": %d, "p99": %d, '
      .. '"refused": %d, "socket_errors": %d}',
    summary.requests, summary.duration, summary.bytes, latency:percentile(50), latency:percentile(99),
    errors.status, errors.connect + errors.read + errors.write + errors.timeout))
end
