//! An SQLite file that many processes share, and whose failure is only a miss.
//!
//! It keeps SQLite's rollback journal. Writes are rare, and unlike a write-ahead log the journal
//! needs no shared memory, so it is safe on network file systems and readable in read-only folders.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, Row, Transaction, TransactionBehavior};
use wavelane_hal::fork::{self, PerProcess};

use super::folder::{Folder, Identity, Rights, extended};
use crate::{Error, Result};

/// How long a caller who asked for the file itself waits for a lock.
const LONG_WAIT: Duration = Duration::from_secs(10);
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"WvLn");

pub(super) struct Schema {
    pub file: &'static str,
    /// Kept in the file's `user_version`.
    pub version: i32,
    pub tables: &'static str,
    pub worth: Worth,
}

/// Copies what it can read of a damaged file, within a time, and returns the count.
type Rescue = fn(&Path, &mut Connection, Duration) -> Result<usize, Fault>;

#[derive(Clone, Copy)]
pub(super) enum Worth {
    /// Writes do not wait for the disk, and a damaged file is deleted.
    Rebuildable,
    /// Writes wait for the disk, and a damaged file is set aside.
    Precious(Rescue),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it has format {found} from a later release, and this one reads {expected}")]
    Later { found: i32, expected: i32 },
    #[error("it is damaged: {0}")]
    Damaged(String),
}

impl Fault {
    fn code(&self) -> Option<ErrorCode> {
        if let Self::Sqlite(error) = self { error.sqlite_error_code() } else { None }
    }

    fn is_damage(&self) -> bool {
        // Our statements are fixed, so the generic error means that the tables are not ours.
        matches!(self, Self::Damaged(_) | Self::Sqlite(rusqlite::Error::SqlInputError { .. }))
            || matches!(
                self.code(),
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
            )
    }
}

pub(super) struct Database {
    pub folder: Arc<Folder>,
    pub path: PathBuf,
    schema: &'static Schema,
    /// SQLite forbids using or closing a connection in a child of `fork`.
    attachment: PerProcess<Mutex<Attachment>>,
}

#[derive(Default)]
struct Attachment {
    connection: Option<Connection>,
    /// The file that was there when the connection was made.
    identity: Option<Identity>,
    is_hopeless: bool,
}

impl Database {
    pub fn new(folder: Arc<Folder>, schema: &'static Schema) -> Self {
        Self { path: folder.path.join(schema.file), folder, schema, attachment: PerProcess::new() }
    }

    /// Runs `work` for a computation, which waits little and is told of no failure.
    pub fn attempt<R>(&self, work: impl FnMut(&mut Connection) -> Result<R, Fault>) -> Option<R> {
        let mut attachment = self.attachment.get_or_init(Mutex::default).lock();
        if attachment.is_hopeless {
            return None;
        }
        let fault = match self.run_or_repair(&mut attachment, self.folder.patience(), work) {
            Ok(result) => return Some(result),
            Err(fault) => fault,
        };
        self.folder.warn(format_args!("carrying on without {}: {fault}", self.path.display()));
        match fault.code() {
            Some(ErrorCode::DatabaseBusy) => self.folder.lose_patience(),
            // A file that is full or read-only still serves what it holds.
            _ => attachment.is_hopeless = attachment.connection.is_none(),
        }
        None
    }

    /// Runs `work` whatever happened before, waits longer, and holds up no computation.
    pub fn insist<R>(
        &self,
        work: impl FnMut(&mut Connection) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        self.run_or_repair(&mut Attachment::default(), LONG_WAIT, work)
    }

    /// Runs `work` on the file as it is. If there is none, the result is the default.
    pub fn inspect<R: Default>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<R, Fault>,
    ) -> Result<R> {
        if !self.path.try_exists().map_err(|error| self.error(error.into()))? {
            return Ok(R::default());
        }
        self.run(&mut Attachment::default(), LONG_WAIT, work).map_err(|fault| self.error(fault))
    }

    pub fn error(&self, fault: Fault) -> Error {
        Error::Store { path: self.path.clone(), reason: fault.to_string() }
    }

    fn run_or_repair<R>(
        &self,
        attachment: &mut Attachment,
        wait: Duration,
        mut work: impl FnMut(&mut Connection) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let fault = match self.run(attachment, wait, &mut work) {
            Err(fault) if fault.is_damage() => fault,
            outcome => return outcome,
        };
        attachment.connection = None;
        if self.folder.rights == Rights::Read {
            return Err(fault);
        }
        let sequel = self.replace(attachment, wait)?;
        self.folder.warn(format_args!("starting {} afresh: {fault}{sequel}", self.path.display()));
        self.run(attachment, wait, work)
    }

    /// Gets a damaged file out of the way, and says what became of its contents.
    fn replace(&self, attachment: &mut Attachment, wait: Duration) -> Result<String, Fault> {
        let Worth::Precious(rescue) = self.schema.worth else {
            self.folder.displace(&self.path, attachment.identity, None, wait)?;
            return Ok(String::new());
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let aside = extended(&self.path, &format!(".damaged-{now}-{:08x}", fastrand::u32(..)));
        self.folder.displace(&self.path, attachment.identity, Some(&aside), wait)?;
        if !aside.exists() {
            return Ok("; another process has set it aside".to_owned());
        }
        // Writing the entries takes about twice as long as reading them.
        let rescued =
            self.run(attachment, wait, |fresh| rescue(&aside, fresh, wait / 3)).unwrap_or(0);
        Ok(format!("; it is kept as {}, and {rescued} entries were recovered", aside.display()))
    }

    fn run<R>(
        &self,
        attachment: &mut Attachment,
        wait: Duration,
        work: impl FnOnce(&mut Connection) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        // SQLite keeps one table of file locks for the process, which a child would inherit.
        let _whole = fork::postpone();
        // Another process, or the user, may have replaced or deleted the file.
        let identity = Identity::of(&self.path);
        if std::mem::replace(&mut attachment.identity, identity) != identity {
            attachment.connection = None;
        }
        let connection = match &mut attachment.connection {
            Some(connection) => connection,
            unopened => unopened.insert(self.open(wait)?),
        };
        connection.busy_timeout(wait)?;
        work(connection)
    }

    fn open(&self, wait: Duration) -> Result<Connection, Fault> {
        let flags = match self.folder.rights {
            Rights::Read => OpenFlags::SQLITE_OPEN_READ_ONLY,
            Rights::ReadWrite => {
                self.folder.prepare(&self.path)?;
                OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE
            }
        };
        // An absolute path cannot be taken for a URI.
        let mut connection = Connection::open_with_flags(std::path::absolute(&self.path)?, flags)?;
        connection.busy_timeout(wait)?;
        let is_blank = self.is_blank(&connection.transaction()?)?;
        if matches!(self.schema.worth, Worth::Rebuildable) {
            connection.pragma_update(None, "synchronous", "OFF")?;
        }
        if is_blank {
            // Lets the file shrink when rows go.
            connection.pragma_update(None, "auto_vacuum", "FULL")?;
            let transaction = write(&mut connection)?;
            if self.is_blank(&transaction)? {
                transaction.execute_batch(self.schema.tables)?;
                transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
                transaction.pragma_update(None, "user_version", self.schema.version)?;
            }
            transaction.commit()?;
        }
        Ok(connection)
    }

    /// Fails unless the file is blank or has our schema.
    fn is_blank(&self, transaction: &Transaction<'_>) -> Result<bool, Fault> {
        let number = |query| transaction.query_row(query, [], |row| row.get::<_, i32>(0));
        let (found, expected) = (number("PRAGMA user_version")?, self.schema.version);
        if found > expected {
            Err(Fault::Later { found, expected })
        } else if found == expected && number("PRAGMA application_id")? == APPLICATION_ID {
            Ok(false)
        } else if number("SELECT count(*) FROM sqlite_schema")? == 0 {
            Ok(true)
        } else {
            Err(Fault::Damaged("it holds some other database".to_owned()))
        }
    }
}

/// A transaction that takes the write lock at once. One that asks for it later does not wait.
pub(super) fn write(connection: &mut Connection) -> rusqlite::Result<Transaction<'_>> {
    connection.transaction_with_behavior(TransactionBehavior::Immediate)
}

pub(super) fn check_structure(connection: &Connection) -> Result<(), Fault> {
    let finding: String =
        connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if finding == "ok" { Ok(()) } else { Err(Fault::Damaged(finding.replace('\n', " "))) }
}

/// A row's first columns, if they match the checksum in the next. Damage can change their types.
pub(super) fn checked<'a, const N: usize>(row: &'a Row<'_>) -> Option<[&'a [u8]; N]> {
    let mut fields: [&[u8]; N] = [&[]; N];
    for (column, field) in fields.iter_mut().enumerate() {
        *field = row.get_ref(column).ok()?.as_bytes().ok()?;
    }
    (row.get::<_, i64>(N).ok()? == super::checksum(&fields).cast_signed()).then_some(fields)
}
