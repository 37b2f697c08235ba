-- For sysbench: looks up rows of sbtest1, where k = 2 * id, as text and as a prepared statement, and checks the answers.
sysbench.cmdline.options = {
  table_size = {"rows in sbtest1", 1000},
}

function thread_init()
  connection = sysbench.sql.driver():connect()
  statement = connection:prepare("SELECT id, k, c FROM sbtest1 WHERE id <= ?")
  bound = statement:bind_create(sysbench.sql.type.INT)
  statement:bind_param(bound)
end

function event()
  local id = sysbench.rand.uniform(1, sysbench.opt.table_size)
  local k, c = connection:query_row("SELECT k, c FROM sbtest1 WHERE id = " .. id)
  assert(tonumber(k) == 2 * id and c == "c" .. id, "wrong row for id " .. id)

  -- sysbench cannot read a prepared statement's values, only count its rows.
  bound:set(id)
  assert(statement:execute().nrows == id, "wrong number of rows up to id " .. id)
end
