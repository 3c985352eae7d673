//! The two stored formats.

use std::path::Path;
use std::time::Duration;

use rusqlite::{OptionalExtension, TransactionBehavior, params};

use super::database::{Database, Rights, Schema};
use super::{KernelKey, checksum};
use crate::select::{Record, Subject};
use crate::{Error, Result};

static KERNELS: Schema = Schema {
    file: "kernels.sqlite",
    version: 1,
    tables: "CREATE TABLE kernels (
        digest BLOB NOT NULL, target TEXT NOT NULL, compiler TEXT NOT NULL, name TEXT NOT NULL,
        checksum INTEGER NOT NULL, code BLOB NOT NULL,
        PRIMARY KEY (digest, target, compiler))",
};

static RECORDS: Schema = Schema {
    file: "tuning.sqlite",
    version: 1,
    tables: "CREATE TABLE records (
        processor TEXT NOT NULL, compute_units INTEGER NOT NULL, class TEXT NOT NULL,
        sizes TEXT NOT NULL, solver TEXT NOT NULL, nanoseconds INTEGER, checksum INTEGER NOT NULL,
        PRIMARY KEY (processor, compute_units, class, sizes, solver))",
};

pub(crate) struct KernelStore(Database);

impl KernelStore {
    pub fn new(folder: &Path) -> Self {
        Self(Database::new(folder, &KERNELS, Rights::ReadWrite))
    }

    pub fn get(&self, key: &KernelKey<'_>) -> Option<Vec<u8>> {
        let (sum, code): (i64, Vec<u8>) = self.0.attempt(|connection| {
            let query = "SELECT checksum, code FROM kernels WHERE digest = ? AND target = ? AND compiler = ?";
            let key = params![key.digest.0, key.target.target(), key.compiler];
            connection.query_row(query, key, |row| row.try_into()).optional()
        })??;
        if sum != kernel_checksum(key, &code) {
            log::warn!("rebuilding a kernel that fails its checksum in {}", self.0.path.display());
            return None;
        }
        Some(code)
    }

    pub fn put(&self, key: &KernelKey<'_>, name: &str, code: &[u8]) {
        let sum = kernel_checksum(key, code);
        self.0.attempt(|connection| {
            let row = params![key.digest.0, key.target.target(), key.compiler, name, sum, code];
            connection.execute("INSERT OR REPLACE INTO kernels VALUES (?, ?, ?, ?, ?, ?)", row)
        });
    }
}

fn kernel_checksum(key: &KernelKey<'_>, code: &[u8]) -> i64 {
    checksum(&[&key.digest.0, key.target.target().as_bytes(), code]).cast_signed()
}

pub(crate) struct RecordStore(Database);

/// A record as it is stored. No time means that the solver gave a wrong result.
struct Row {
    sizes: String,
    solver: String,
    nanoseconds: Option<i64>,
}

impl Row {
    fn new(record: &Record) -> Self {
        let sizes: Vec<_> = record.sizes.iter().map(usize::to_string).collect();
        let nanoseconds = record.time.map(|time| time.as_nanos().try_into().unwrap_or(i64::MAX));
        Self { sizes: sizes.join(" "), solver: record.solver.clone(), nanoseconds }
    }

    fn checksum(&self, subject: &Subject) -> i64 {
        let time = self.nanoseconds.unwrap_or(-1).to_le_bytes();
        let [class, sizes, solver] =
            [&subject.class, &self.sizes, &self.solver].map(String::as_bytes);
        checksum(&[class, sizes, solver, &time]).cast_signed()
    }

    fn into_record(self) -> Option<Record> {
        let sizes =
            self.sizes.split_whitespace().map(|size| size.parse().ok()).collect::<Option<_>>()?;
        let time = self.nanoseconds.map(|count| Duration::from_nanos(count.unsigned_abs()));
        Some(Record { sizes, solver: self.solver, time })
    }
}

impl RecordStore {
    pub fn user(folder: &Path) -> Self {
        Self(Database::new(folder, &RECORDS, Rights::ReadWrite))
    }

    pub fn installed(folder: &Path) -> Self {
        Self(Database::new(folder, &RECORDS, Rights::Read))
    }

    pub fn get(&self, subject: &Subject) -> Vec<Record> {
        // Someone who never tunes never gets the file.
        if !self.0.is_expected() {
            return Vec::new();
        }
        let rows = self.0.attempt(|connection| {
            let mut query = connection.prepare(
                "SELECT sizes, solver, nanoseconds, checksum FROM records
                 WHERE processor = ? AND compute_units = ? AND class = ?",
            )?;
            let key = params![subject.processor, subject.compute_units, subject.class];
            let rows = query.query_map(key, |row| {
                let (sizes, solver, nanoseconds, sum) = row.try_into()?;
                Ok((Row { sizes, solver, nanoseconds }, sum))
            })?;
            rows.collect::<rusqlite::Result<Vec<(Row, i64)>>>()
        });
        let (intact, damaged): (Vec<_>, Vec<_>) =
            rows.into_iter().flatten().partition(|(row, sum)| row.checksum(subject) == *sum);
        if !damaged.is_empty() {
            log::warn!("ignoring {} damaged records in {}", damaged.len(), self.0.path.display());
        }
        intact.into_iter().filter_map(|(row, _)| row.into_record()).collect()
    }

    pub fn put(&self, records: &[(Subject, Record)]) -> Result<()> {
        let saved = self.0.insist(|connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (subject, record) in records {
                let (Subject { processor, compute_units, class }, row) =
                    (subject, Row::new(record));
                let sum = row.checksum(subject);
                transaction.execute(
                    "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)",
                    params![
                        processor,
                        compute_units,
                        class,
                        row.sizes,
                        row.solver,
                        row.nanoseconds,
                        sum
                    ],
                )?;
            }
            transaction.commit()
        });
        saved.map_err(|error| Error::Unsaved {
            path: self.0.path.clone(),
            reason: error.to_string(),
        })
    }
}
