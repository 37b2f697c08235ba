//! A connection's prepared statements: their bound types, long data and cursors, all within limits.

use std::collections::{BTreeMap, HashMap};

use mysql_common::io::ParseBuf;
use staffa_common::session::{MAX_PACKET_BYTES, Parameter, Prepared};

use crate::failure::{
    Failure, NO_OPEN_CURSOR, PACKET_TOO_LARGE, Result, TOO_MANY_STATEMENTS, UNKNOWN_STATEMENT, WRONG_ARGUMENTS, field,
};
use crate::parameters;
use crate::rows::Rows;

const MAX_STATEMENTS: usize = 16_382;
/// Each open cursor holds a running query.
const MAX_CURSORS: usize = 64;
/// The text and long data of all of a connection's statements.
const MAX_HELD_BYTES: usize = 4 * MAX_PACKET_BYTES;

struct Statement {
    prepared: Prepared,
    text_bytes: usize,
    /// From the last execution that sent types. Later ones may leave them out.
    types: Vec<[u8; 2]>,
    long_data: BTreeMap<u16, Vec<u8>>,
    /// Sending long data has no reply, so its failure waits for the execution.
    long_data_failure: Option<Failure>,
}

#[derive(Default)]
pub struct Statements {
    open: HashMap<u32, Statement>,
    cursors: HashMap<u32, Rows>,
    last_id: u32,
    held_bytes: usize,
}

impl Statements {
    pub fn check_room(&self, text_bytes: usize) -> Result<()> {
        if self.open.len() >= MAX_STATEMENTS || self.held_bytes + text_bytes > MAX_HELD_BYTES {
            return Err(TOO_MANY_STATEMENTS.because(format_args!(
                "a connection may hold {MAX_STATEMENTS} prepared statements or {MAX_HELD_BYTES} bytes of them; close some"
            )));
        }
        Ok(())
    }

    pub fn add(&mut self, prepared: Prepared, text_bytes: usize) -> (u32, &Prepared) {
        // MariaDB's drivers give `u32::MAX` a meaning of its own.
        self.last_id = self.last_id % (u32::MAX - 1) + 1;
        if self.open.contains_key(&self.last_id) {
            self.last_id = (1..).find(|id| !self.open.contains_key(id)).expect("few ids are in use");
        }
        self.held_bytes += text_bytes;
        let statement =
            Statement { prepared, text_bytes, types: Vec::new(), long_data: BTreeMap::new(), long_data_failure: None };
        (self.last_id, &self.open.entry(self.last_id).or_insert(statement).prepared)
    }

    /// Forgets a statement's long data and cursor.
    pub fn reset(&mut self, id: u32) -> Result<()> {
        let statement = self.open.get_mut(&id).ok_or_else(|| unknown(id))?;
        statement.take_long_data(&mut self.held_bytes);
        statement.long_data_failure = None;
        self.cursors.remove(&id);
        Ok(())
    }

    pub fn close(&mut self, id: u32) {
        if let Some(mut statement) = self.open.remove(&id) {
            statement.take_long_data(&mut self.held_bytes);
            self.held_bytes -= statement.text_bytes;
            self.cursors.remove(&id);
        }
    }

    /// Ids go on rising, so that a driver's stale handle cannot name a new statement.
    pub fn close_all(&mut self) {
        *self = Self { last_id: self.last_id, ..Self::default() };
    }

    pub fn add_long_data(&mut self, id: u32, mut fields: ParseBuf) {
        let Some(statement) = self.open.get_mut(&id) else { return };
        let count = statement.prepared.parameter_count;
        let Some(index) = fields.checked_eat_u16_le().filter(|&index| index < count) else {
            statement.long_data_failure = Some(WRONG_ARGUMENTS.because("long data was sent for no parameter"));
            return;
        };
        let data = statement.long_data.entry(index).or_default();
        if data.len() + fields.len() > MAX_PACKET_BYTES || self.held_bytes + fields.len() > MAX_HELD_BYTES {
            statement.long_data_failure = Some(PACKET_TOO_LARGE.because(format_args!(
                "long data may be {MAX_PACKET_BYTES} bytes for a parameter and {MAX_HELD_BYTES} for a connection"
            )));
            return;
        }
        self.held_bytes += fields.len();
        data.extend_from_slice(fields.eat_all());
    }

    /// Reads the parameters of an execution, which uses up the long data and closes the cursor of the last.
    pub fn bind(&mut self, id: u32, mut fields: ParseBuf) -> Result<(&Prepared, Vec<Parameter>)> {
        let statement = self.open.get_mut(&id).ok_or_else(|| unknown(id))?;
        self.cursors.remove(&id);
        let mut long_data = statement.take_long_data(&mut self.held_bytes);
        let long_data_failure = statement.long_data_failure.take();
        let count = usize::from(statement.prepared.parameter_count);
        let nulls = field(fields.checked_eat(count.div_ceil(8)), "NULL bitmap")?;
        if count > 0 && field(fields.checked_eat_u8(), "parameter types")? != 0 {
            statement.types.clear();
            statement.types.extend(field(fields.checked_eat(2 * count), "parameter types")?.as_chunks::<2>().0);
        }
        if let Some(failure) = long_data_failure {
            return Err(failure);
        }
        if statement.types.len() != count {
            return Err(WRONG_ARGUMENTS.because("the parameters' types were never sent"));
        }
        let mut parameters = Vec::with_capacity(count);
        for (index, &bound_type) in statement.types.iter().enumerate() {
            let parameter = match long_data.remove(&(index as u16)) {
                Some(bytes) => parameters::from_bytes(bound_type, bytes),
                None if nulls[index / 8] & (1 << (index % 8)) != 0 => Ok(parameters::NULL),
                None => parameters::read(bound_type, &mut fields),
            };
            parameters.push(
                parameter.map_err(|reason| WRONG_ARGUMENTS.because(format!("parameter {} {reason}", index + 1)))?,
            );
        }
        Ok((&statement.prepared, parameters))
    }

    pub fn check_cursor_room(&self) -> Result<()> {
        if self.cursors.len() >= MAX_CURSORS {
            return Err(TOO_MANY_STATEMENTS.because(format_args!("a connection may have {MAX_CURSORS} open cursors")));
        }
        Ok(())
    }

    pub fn keep_cursor(&mut self, id: u32, rows: Rows) {
        self.cursors.insert(id, rows);
    }

    pub fn take_cursor(&mut self, id: u32) -> Result<Rows> {
        self.cursors
            .remove(&id)
            .ok_or_else(|| NO_OPEN_CURSOR.because(format_args!("statement {id} has no open cursor")))
    }
}

impl Statement {
    fn take_long_data(&mut self, held_bytes: &mut usize) -> BTreeMap<u16, Vec<u8>> {
        *held_bytes -= self.long_data.values().map(Vec::len).sum::<usize>();
        std::mem::take(&mut self.long_data)
    }
}

fn unknown(id: u32) -> Failure {
    UNKNOWN_STATEMENT.because(format_args!("unknown prepared statement {id}"))
}
