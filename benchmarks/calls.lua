-- Sends the requests in a file in turn, and checks every reply.
-- Arguments: the file, the text that a reply must hold, and a reply's least size in bytes.
-- Each line of the file is a body that lacks its id, then its headers, separated by tabs.

local ID_DIGITS = 10
local requests, sent, expected, least_bytes, main_thread = {}, 0

-- Global, so that done() can read them from the thread.
wrong, first_wrong = 0, ""

function setup(thread)
  main_thread = thread
end

function init(args)
  expected, least_bytes = args[2], tonumber(args[3])
  for line in io.lines(args[1]) do
    local body, rest = line:match("^(.-)}\t(.*)$")
    local headers = {}
    for name, value in rest:gmatch("([^\t:]+): ([^\t]*)") do
      headers[name] = value
    end
    local whole = wrk.format("POST", nil, headers, body .. ',"id":' .. ("0"):rep(ID_DIGITS) .. "}")
    requests[#requests + 1] = whole:sub(1, -ID_DIGITS - 2)
  end
end

-- A stateful server loses replies to requests in flight under one id. The ids are of one width, to keep Content-Length.
function request()
  sent = sent + 1
  return requests[sent % #requests + 1] .. (10 ^ (ID_DIGITS - 1) + sent) .. "}"
end

function response(status, _, body)
  body = body or ""
  if status ~= 200 or #body < least_bytes or not body:find(expected, 1, true) or body:find('"isError":true', 1, true) then
    wrong = wrong + 1
    if wrong == 1 then
      first_wrong = "HTTP " .. status .. " " .. body:sub(1, 300)
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  io.stderr:write(main_thread:get("first_wrong"))
  print(string.format(
    '{"calls":%d,"seconds":%f,"median_ms":%f,"p99_ms":%f,"wrong":%d,"lost":%d}',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    main_thread:get("wrong"), errors.connect + errors.read + errors.write + errors.timeout
  ))
end
