//! `ALTER SYSTEM`, which changes the members of the cluster.

use staffa_common::Result;

use crate::reader::Reader;
use crate::{Statement, SystemAction};

impl Reader<'_> {
    pub(super) fn alter_system(&mut self) -> Result<Statement> {
        if self.take("RECOVER") {
            return Ok(Statement::System { action: SystemAction::Recover, nodes: Vec::new() });
        }
        let action = self.choose(&[
            ("ADD BACKEND", SystemAction::AddBackend),
            ("ADD FOLLOWER", SystemAction::AddFrontend),
            ("ADD OBSERVER", SystemAction::AddFrontend),
            ("DECOMMISSION BACKEND", SystemAction::Decommission),
            ("DROP BACKEND", SystemAction::DropBackend { force: false }),
            ("DROP FOLLOWER", SystemAction::DropFrontend),
            ("DROP OBSERVER", SystemAction::DropFrontend),
        ]);
        let mut action = action.ok_or_else(|| self.unsupported_form("ALTER SYSTEM"))?;
        let nodes = self.node_names()?;
        if let SystemAction::DropBackend { force } = &mut action {
            *force = self.take("FORCE");
        }
        Ok(Statement::System { action, nodes })
    }

    pub(super) fn cancel_decommission(&mut self) -> Result<Statement> {
        Ok(Statement::System { action: SystemAction::CancelDecommission, nodes: self.node_names()? })
    }

    fn node_names(&mut self) -> Result<Vec<String>> {
        self.list(|reader| reader.take_string().map_or_else(|| reader.number::<u64>().map(|id| id.to_string()), Ok))
    }
}
