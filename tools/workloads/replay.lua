-- For sysbench: each thread runs its share of a file's lines, over and over.
-- A line has the values for a query's question marks and then the query, with tabs between. The values come first
-- because LuaJIT hashes only a few bytes of a string, and crawls when many strings agree in those.
sysbench.cmdline.options = {
  queries = {"the file of queries", ""},
  prepared = {"send prepared statements, and not text", false},
}

local LONGEST_TEXT = 32
local lines, senders, position = {}, {}, 0

local function text_sender(query, example)
  local index = 0
  local format = query:gsub("%%", "%%%%"):gsub("%?", function()
    index = index + 1
    return type(example[index]) == "number" and "%d" or "'%s'"
  end)
  return function(values)
    connection:query(string.format(format, unpack(values)))
  end
end

local function prepared_sender(query, example)
  local statement, parameters = connection:prepare(query), {}
  for index, value in ipairs(example) do
    parameters[index] = type(value) == "number" and statement:bind_create(sysbench.sql.type.INT)
      or statement:bind_create(sysbench.sql.type.CHAR, LONGEST_TEXT)
  end
  statement:bind_param(unpack(parameters))
  return function(values)
    for index, parameter in ipairs(parameters) do
      parameter:set(values[index])
    end
    statement:execute()
  end
end

local function parse(line)
  local values = {}
  for field in line:gmatch("[^\t]+") do
    table.insert(values, tonumber(field) or field)
  end
  local query = table.remove(values)
  senders[query] = senders[query] or (sysbench.opt.prepared and prepared_sender or text_sender)(query, values)
  values.send = senders[query]
  return values
end

function thread_init(thread)
  connection = sysbench.sql.driver():connect()
  local number = 0
  for line in io.lines(sysbench.opt.queries) do
    if number % sysbench.opt.threads == thread then
      table.insert(lines, parse(line))
    end
    number = number + 1
  end
end

function event()
  position = position % #lines + 1
  lines[position].send(lines[position])
end
