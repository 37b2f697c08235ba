//! Who a node is, kept in its data folder.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staffa_common::fs::FileSystem;
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};

const FILE_NAME: &str = "identity";
const MAGIC: &str = "staffa-identity ";
const FORMAT_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Twelve digits: short enough to type, and exact as a JSON number.
const NODE_IDS: std::ops::Range<u64> = 100_000_000_000..1_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Frontend,
    Backend,
    Both,
}

impl Role {
    pub fn is_frontend(self) -> bool {
        self != Self::Backend
    }

    pub fn is_backend(self) -> bool {
        self != Self::Frontend
    }

    pub fn command(self) -> &'static str {
        match self {
            Self::Frontend => "staffa fe",
            Self::Backend => "staffa be",
            Self::Both => "staffa serve",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    /// `None` until the node has founded or found a cluster.
    pub cluster: Option<u128>,
    pub role: Role,
    pub is_founder: bool,
    /// The leader has taken it in once. If the catalog lacks it now, it was removed.
    pub is_admitted: bool,
    /// The most recoveries from a lost majority that it has heard of. A frontend that knows of fewer was left out.
    pub recoveries: u64,
    /// Where the frontends last were, so that a restart does not depend on `--join`.
    pub frontends: Vec<(NodeId, String)>,
}

/// Has a copy on each of the node's disks, so that the node outlives any of them.
pub struct IdentityFile {
    fs: Arc<dyn FileSystem>,
    dirs: Vec<PathBuf>,
    identity: Mutex<Identity>,
}

impl IdentityFile {
    /// `None` if no folder has an identity. Renews the copies that are missing or damaged.
    pub fn read(fs: Arc<dyn FileSystem>, dirs: &[PathBuf]) -> Result<Option<Self>> {
        let (mut copies, mut damage) = (Vec::new(), None);
        for path in dirs.iter().map(|dir| dir.join(FILE_NAME)) {
            match read_copy(&*fs, &path).map_err(|error| error.at(path.display())) {
                Ok(copy) => copies.extend(copy.map(|copy| (copy, path))),
                Err(error) if error.kind == ErrorKind::Unsupported => return Err(error),
                Err(error) => damage = Some(error),
            }
        }
        let Some((identity, first)) = copies.first() else { return damage.map_or(Ok(None), Err) };
        if let Some((_, other)) = copies.iter().find(|(copy, _)| copy.node != identity.node) {
            return Err(Error::invalid(format!("{} and {} name different nodes", first.display(), other.display())));
        }
        let file = Self { fs, dirs: dirs.to_vec(), identity: Mutex::new(identity.clone()) };
        if copies.len() < dirs.len() {
            file.write(identity)?;
        }
        Ok(Some(file))
    }

    /// A new node. Unless it founds a cluster, it is in none yet.
    pub fn create(fs: Arc<dyn FileSystem>, dirs: &[PathBuf], role: Role, is_founder: bool) -> Result<Self> {
        let node = NodeId(rand::random_range(NODE_IDS));
        let cluster = is_founder.then(rand::random);
        let identity =
            Identity { node, cluster, role, is_founder, is_admitted: false, recoveries: 0, frontends: Vec::new() };
        let file = Self { fs, dirs: dirs.to_vec(), identity: Mutex::new(identity) };
        file.write(&file.get())?;
        Ok(file)
    }

    pub fn get(&self) -> Identity {
        self.identity.lock().clone()
    }

    /// Durable when it returns. Writes nothing if `edit` changes nothing.
    pub fn change(&self, edit: impl FnOnce(&mut Identity)) -> Result<()> {
        let mut identity = self.identity.lock();
        let mut changed = identity.clone();
        edit(&mut changed);
        if changed != *identity {
            self.write(&changed)?;
            *identity = changed;
        }
        Ok(())
    }

    /// Fails only if no copy can be written.
    fn write(&self, identity: &Identity) -> Result<()> {
        let body = serde_json::to_string(identity).map_err(Error::internal)?;
        let text = format!("{MAGIC}{FORMAT_VERSION}\n{body}\n{}\n", checksum(&body));
        let written = self.dirs.iter().map(|dir| {
            write_copy(&*self.fs, dir, &text).map_err(|error| Error::from(error).at(dir.join(FILE_NAME).display()))
        });
        written.reduce(Result::or).expect("a node has a data folder")
    }
}

fn read_copy(fs: &dyn FileSystem, path: &Path) -> Result<Option<Identity>> {
    let file = match fs.open(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        opened => opened?,
    };
    let mut bytes = vec![0; file.size()?.min(MAX_FILE_BYTES) as usize];
    file.read_at(0, &mut bytes)?;
    decode(&String::from_utf8_lossy(&bytes)).map(Some)
}

fn write_copy(fs: &dyn FileSystem, dir: &Path, text: &str) -> io::Result<()> {
    let unfinished = dir.join(format!("{FILE_NAME}.new"));
    let file = fs.create(&unfinished)?;
    file.write_at(0, text.as_bytes())?;
    file.sync()?;
    fs.rename(&unfinished, &dir.join(FILE_NAME))?;
    fs.sync_dir(dir)
}

fn checksum(body: &str) -> String {
    format!("{:08x}", crc32fast::hash(body.as_bytes()))
}

fn decode(text: &str) -> Result<Identity> {
    let mut lines = text.lines();
    match (lines.next().and_then(|line| line.strip_prefix(MAGIC)?.parse::<u32>().ok()), lines.next(), lines.next()) {
        (Some(version), ..) if version > FORMAT_VERSION => {
            Err(Error::unsupported(format_args!("format version {version}, which a newer Staffa wrote,")))
        }
        (Some(_), Some(body), Some(sum)) if sum == checksum(body) => serde_json::from_str(body).map_err(Error::corrupt),
        _ => Err(Error::corrupt("the file is damaged")),
    }
}
