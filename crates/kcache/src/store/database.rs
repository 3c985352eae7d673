//! An SQLite file that many processes share, and whose failure is only a miss.

use std::error::Error;
use std::fs::DirBuilder;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

/// How long a computation waits for a lock, once, before it does without the file.
const BRIEF_WAIT: Duration = Duration::from_millis(750);
/// How long a caller who asked for something to be saved waits.
const LONG_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Schema {
    pub file: &'static str,
    /// Kept in the file's `user_version`.
    pub version: u32,
    pub tables: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rights {
    Read,
    ReadWrite,
}

pub(super) struct Database {
    pub path: PathBuf,
    schema: &'static Schema,
    rights: Rights,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    given_up: bool,
}

type Failure = Box<dyn Error>;

impl Database {
    pub fn new(folder: &Path, schema: &'static Schema, rights: Rights) -> Self {
        Self { path: folder.join(schema.file), schema, rights, state: Mutex::default() }
    }

    pub fn is_expected(&self) -> bool {
        self.rights == Rights::Read || self.path.exists()
    }

    /// Runs `work` unless the file has failed before. The first failure is the only warning.
    pub fn attempt<R>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<R>,
    ) -> Option<R> {
        let mut state = self.state.lock();
        if state.given_up {
            return None;
        }
        let outcome = self.run(&mut state, BRIEF_WAIT, work);
        if let Err(error) = &outcome {
            log::warn!("carrying on without {}: {error}", self.path.display());
            *state = State { connection: None, given_up: true };
        }
        outcome.ok()
    }

    /// Runs `work` whatever happened before, and waits longer.
    pub fn insist<R>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<R>,
    ) -> Result<R, Failure> {
        self.run(&mut self.state.lock(), LONG_WAIT, work)
    }

    fn run<R>(
        &self,
        state: &mut State,
        wait: Duration,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<R>,
    ) -> Result<R, Failure> {
        let connection = match &mut state.connection {
            Some(connection) => connection,
            unopened => unopened.insert(self.open(wait)?),
        };
        connection.busy_timeout(wait)?;
        Ok(work(connection)?)
    }

    fn open(&self, wait: Duration) -> Result<Connection, Failure> {
        let mut connection = match self.rights {
            Rights::Read => {
                Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?
            }
            Rights::ReadWrite => {
                self.path.parent().map_or(Ok(()), create_private_folder)?;
                Connection::open(&self.path)?
            }
        };
        connection.busy_timeout(wait)?;
        let expected = self.schema.version;
        match version(&connection)? {
            0 if self.rights == Rights::ReadWrite => self.create_tables(&mut connection, wait)?,
            found if found == expected => {}
            found => {
                return Err(
                    format!("it has format {found}, and this release reads {expected}").into()
                );
            }
        }
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(connection)
    }

    fn create_tables(&self, connection: &mut Connection, wait: Duration) -> rusqlite::Result<()> {
        // Changing the journal mode ignores the busy timeout, so racing processes retry it.
        let start = Instant::now();
        while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || start.elapsed() > wait
            {
                return Err(error);
            }
            std::thread::sleep(Duration::from_micros(fastrand::u64(500..5000)));
        }
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if version(&transaction)? == 0 {
            transaction.execute_batch(self.schema.tables)?;
            transaction.pragma_update(None, "user_version", self.schema.version)?;
        }
        transaction.commit()
    }
}

fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Cached kernels are code, so nobody else may write them.
fn create_private_folder(folder: &Path) -> std::io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}
