-- For sysbench: single-row INSERTs with random keys, each its own commit.
-- At its end, each thread adds a line to the tally: its acknowledged rows, their total cost, and how many of them
-- have a key up to `low_key`.
sysbench.cmdline.options = {
  tally = {"the file to append the tallies to", ""},
  low_key = {"the last key of the range that is counted apart", 0},
  prepared = {"send a prepared statement, and not text", false},
}

local ADVERTISERS, USERS, HIGHEST_COST, LONGEST_TEXT = 50000, 2000000000, 100000, 32
local AD_TYPES = {"feed", "search", "video", "splash", "live", "banner"}
local connection, send
local rows, total_cost, low_rows = 0, 0, 0

local function send_text(...)
  connection:query(string.format("INSERT INTO clicks VALUES (%d, '%s', '%s', %d, %d)", ...))
end

local function prepared_sender()
  local statement, types = connection:prepare("INSERT INTO clicks VALUES (?, ?, ?, ?, ?)"), sysbench.sql.type
  local parameters = {}
  for index, kind in ipairs({types.INT, types.CHAR, types.CHAR, types.BIGINT, types.INT}) do
    parameters[index] = statement:bind_create(kind, LONGEST_TEXT)
  end
  statement:bind_param(unpack(parameters))
  return function(...)
    for index, parameter in ipairs(parameters) do
      parameter:set((select(index, ...)))
    end
    statement:execute()
  end
end

function thread_init()
  connection = sysbench.sql.driver():connect()
  send = sysbench.opt.prepared and prepared_sender() or send_text
end

function event()
  local uniform = sysbench.rand.uniform
  local advertiser, cost = uniform(1, ADVERTISERS), uniform(1, HIGHEST_COST)
  send(advertiser, os.date("!%Y-%m-%d %H:%M:%S"), AD_TYPES[uniform(1, #AD_TYPES)], uniform(1, USERS), cost)
  rows, total_cost = rows + 1, total_cost + cost
  if advertiser <= sysbench.opt.low_key then
    low_rows = low_rows + 1
  end
end

function thread_done()
  local file = assert(io.open(sysbench.opt.tally, "a"))
  file:write(string.format("%.0f %.0f %.0f\n", rows, total_cost, low_rows))
  file:close()
end
