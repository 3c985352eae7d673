//! `tuning.sqlite`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, Params, Row, params_from_iter};

use super::database::{Database, Fault, Schema, Worth, check_structure, checked, write};
use super::folder::{Folder, Rights};
use super::{RecordStore, checksum};
use crate::records::{Change, Record, Subject};
use crate::{Error, Result};

static SCHEMA: Schema = Schema {
    file: "tuning.sqlite",
    version: 1,
    tables: "CREATE TABLE records (
        processor TEXT NOT NULL, class TEXT NOT NULL, compute_units TEXT NOT NULL,
        sizes TEXT NOT NULL, kind TEXT NOT NULL, solver TEXT NOT NULL, outcome TEXT NOT NULL,
        checksum INTEGER NOT NULL,
        PRIMARY KEY (processor, class, compute_units, sizes, kind, solver)) WITHOUT ROWID",
    worth: Worth::Precious(rescue),
};

pub(super) struct RecordFile(Database);

impl RecordFile {
    pub fn new(folder: Arc<Folder>) -> Self {
        Self(Database::new(folder, &SCHEMA))
    }
}

impl RecordStore for RecordFile {
    fn get(&self, subject: &Subject) -> Vec<Record> {
        let Database { folder, path, .. } = &self.0;
        // Someone who never tunes never gets the file.
        if folder.rights == Rights::ReadWrite && !path.exists() {
            return Vec::new();
        }
        let records = self.0.attempt(|connection| {
            let (mut records, key) = (Vec::new(), [&subject.processor, &subject.class]);
            let filter = "WHERE processor = ? AND class = ?";
            let damaged = select(connection, filter, key, &mut |record| records.push(record))?;
            if damaged > 0 {
                folder
                    .warn(format_args!("ignoring {damaged} damaged records in {}", path.display()));
            }
            Ok(records)
        });
        records.unwrap_or_default()
    }

    fn try_apply(&self, changes: &[Change]) -> Option<()> {
        self.0.attempt(|connection| apply(connection, changes))
    }

    fn apply(&self, changes: &[Change]) -> Result<()> {
        let saved = self.0.insist(|connection| apply(connection, changes));
        saved.map_err(|fault| Error::Unsaved {
            path: self.0.path.clone(),
            reason: fault.to_string(),
        })
    }

    fn scan(&self, visit: &mut dyn FnMut(Record)) -> Result<usize> {
        self.0.inspect(|connection| {
            check_structure(connection)?;
            select(connection, "", [], visit)
        })
    }

    fn repair(&self) -> Result<()> {
        if !self.0.path.exists() {
            return Ok(());
        }
        let checked = self.0.insist(|connection| {
            check_structure(connection)?;
            match select(connection, "", [], &mut drop)? {
                0 => Ok(()),
                count => Err(Fault::Damaged(format!("records fail their checksum: {count}"))),
            }
        });
        checked.map_err(|fault| self.0.error(fault))
    }
}

/// The intact records of a file that may be damaged, as far as a time allows.
pub(super) fn salvage(file: &Path, limit: Duration) -> Result<BTreeSet<Record>, Fault> {
    let (start, flags) = (Instant::now(), OpenFlags::SQLITE_OPEN_READ_ONLY);
    let connection = Connection::open_with_flags(std::path::absolute(file)?, flags)?;
    // Makes SQLite read a file that is shorter than its header says.
    connection.pragma_update(None, "writable_schema", true)?;
    let (found, expected) =
        (connection.query_row("PRAGMA user_version", [], |row| row.get(0))?, SCHEMA.version);
    if found > expected {
        return Err(Fault::Later { found, expected });
    }
    // A scan ends at the first bad page, so one is made from each end.
    let mut records = BTreeSet::new();
    for order in ["ASC", "DESC"] {
        let key = (1..=6).map(|column| format!("{column} {order}")).collect::<Vec<_>>().join(", ");
        let mut query = connection.prepare(&format!("SELECT * FROM records ORDER BY {key}"))?;
        let rows = query.query_map([], read)?.map_while(Result::ok);
        records.extend(rows.take_while(|_| start.elapsed() < limit).flatten());
    }
    Ok(records)
}

fn rescue(damaged: &Path, fresh: &mut Connection, limit: Duration) -> Result<usize, Fault> {
    let changes: Vec<_> =
        salvage(damaged, limit)?.into_iter().map(Change::PutUnlessPresent).collect();
    apply(fresh, &changes).map(|()| changes.len())
}

/// The row's record, if it is intact.
fn read(row: &Row<'_>) -> rusqlite::Result<Option<Record>> {
    Ok(checked(row).and_then(Record::from_fields))
}

/// Visits the intact records that pass the filter, and counts the damaged ones.
fn select(
    connection: &Connection,
    filter: &str,
    parameters: impl Params,
    visit: &mut dyn FnMut(Record),
) -> Result<usize, Fault> {
    let mut query = connection.prepare(&format!("SELECT * FROM records {filter}"))?;
    let mut damaged = 0;
    for record in query.query_map(parameters, read)? {
        record?.map_or_else(|| damaged += 1, &mut *visit);
    }
    Ok(damaged)
}

fn apply(connection: &mut Connection, changes: &[Change]) -> Result<(), Fault> {
    let transaction = write(connection)?;
    let insert = |on_conflict| {
        transaction.prepare(&format!(
            "INSERT OR {on_conflict} INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        ))
    };
    let (mut replace, mut ignore) = (insert("REPLACE")?, insert("IGNORE")?);
    let mut forget = transaction.prepare(
        "DELETE FROM records
         WHERE processor = ? AND class = ? AND compute_units = ? AND sizes = ? AND kind = 'timing'",
    )?;
    for change in changes {
        match change {
            Change::Put(record) => replace.execute(columns(record)),
            Change::PutUnlessPresent(record) => ignore.execute(columns(record)),
            Change::ForgetTimings(case) => forget.execute(case.fields()),
        }?;
    }
    drop((replace, ignore, forget));
    Ok(transaction.commit()?)
}

fn columns(record: &Record) -> impl Params {
    let fields = record.fields();
    let sum = checksum(&fields.each_ref().map(String::as_bytes)).cast_signed();
    params_from_iter(fields.into_iter().map(Value::Text).chain([Value::Integer(sum)]))
}
