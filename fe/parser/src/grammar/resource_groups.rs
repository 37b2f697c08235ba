//! StarRocks' resource groups, which Doris calls workload groups.

use sqlparser::tokenizer::Token;
use staffa_common::Result;

use crate::DdlStatement;
use crate::definition::{Conditions, GroupChange};
use crate::reader::Reader;

pub(super) const GROUP: &[&str] = &["RESOURCE GROUP", "WORKLOAD GROUP"];

impl Reader<'_> {
    pub(super) fn create_group(&mut self) -> Result<DdlStatement> {
        let (if_not_exists, or_replace) = (self.take("IF NOT EXISTS"), self.take("OR REPLACE"));
        let name = self.group_name()?;
        let classifiers = if self.take("TO") { self.list(Self::classifier)? } else { Vec::new() };
        let properties = if self.take_any(&["WITH", "PROPERTIES"]) { self.properties()? } else { Vec::new() };
        let change = GroupChange::Create { if_not_exists, or_replace, classifiers, properties };
        Ok(DdlStatement::ResourceGroup { name, change })
    }

    pub(super) fn alter_group(&mut self) -> Result<DdlStatement> {
        let name = self.group_name()?;
        let change = if self.take("ADD") {
            GroupChange::AddClassifiers(self.list(Self::classifier)?)
        } else if self.take("DROP ALL") {
            GroupChange::DropClassifiers(None)
        } else if self.take("DROP") {
            GroupChange::DropClassifiers(Some(self.bracketed_list(Self::number)?))
        } else if self.take_any(&["WITH", "PROPERTIES"]) {
            GroupChange::SetProperties(self.properties()?)
        } else {
            return Err(self.expected("ADD, DROP, WITH or PROPERTIES"));
        };
        Ok(DdlStatement::ResourceGroup { name, change })
    }

    pub(super) fn drop_group(&mut self) -> Result<DdlStatement> {
        let change = GroupChange::Drop { if_exists: self.take("IF EXISTS") };
        Ok(DdlStatement::ResourceGroup { name: self.group_name()?, change })
    }

    fn group_name(&mut self) -> Result<String> {
        let name = self.name_or_string()?;
        self.refuse("WORKLOAD GROUP ...", &["FOR"])?;
        Ok(name)
    }

    fn classifier(&mut self) -> Result<Conditions> {
        self.bracketed_list(|reader| {
            let name = reader.name_or_string()?.to_lowercase();
            if reader.take("IN") {
                return Ok((name, reader.bracketed_list(Self::name_or_string)?));
            }
            reader.expect_symbol(Token::Eq)?;
            Ok((name, vec![reader.name_or_string()?]))
        })
    }
}
