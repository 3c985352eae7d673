//! `kernels.sqlite`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, Row, params};
use wavelane_hal::Architecture;

use super::database::{Database, Fault, Schema, Worth, check_structure, checked, write};
use super::folder::Folder;
use super::{IMPORTED, KernelStore, checksum};
use crate::binary::Binary;
use crate::kernel::Digest;
use crate::{Contents, Result};

static SCHEMA: Schema = Schema {
    file: "kernels.sqlite",
    version: 1,
    tables: "CREATE TABLE kernels (
        digest BLOB NOT NULL, target TEXT NOT NULL, compiler TEXT NOT NULL, name TEXT NOT NULL,
        used INTEGER NOT NULL, bytes INTEGER NOT NULL, checksum INTEGER NOT NULL,
        code BLOB NOT NULL, PRIMARY KEY (digest, target, compiler));
        CREATE INDEX by_use ON kernels (used, bytes)",
    worth: Worth::Rebuildable,
};

const SELECT: &str = "SELECT target, name, digest, code, checksum, rowid FROM kernels";

pub(super) struct KernelFile {
    database: Database,
    size_limit: u64,
}

impl KernelFile {
    pub fn new(folder: Arc<Folder>, size_limit: u64) -> Self {
        Self { database: Database::new(folder, &SCHEMA), size_limit }
    }

    fn insert(
        &self,
        connection: &mut Connection,
        binaries: &[Binary],
        compiler: &str,
    ) -> Result<(), Fault> {
        let transaction = write(connection)?;
        for binary @ Binary { target, name, digest, code } in binaries {
            let (bytes, sum) = (code.len() as i64, checksum(&binary.fields()).cast_signed());
            transaction.execute(
                "INSERT OR REPLACE INTO kernels VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                params![digest.0, target.target(), compiler, name, now(), bytes, sum, code],
            )?;
        }
        evict(&transaction, self.size_limit)?;
        Ok(transaction.commit()?)
    }
}

impl KernelStore for KernelFile {
    fn get(&self, digest: Digest, device: &Architecture, compiler: Option<&str>) -> Option<Binary> {
        let Database { folder, path, .. } = &self.database;
        self.database.attempt(|connection| {
            let query =
                format!("{SELECT} WHERE digest = ?1 AND (?2 IS NULL OR compiler IN (?2, ?3))");
            let rows = (connection.prepare(&query)?)
                .query_map(params![digest.0, compiler, IMPORTED], read)?
                .collect::<Result<Vec<_>, _>>()?;
            if rows.iter().any(|(_, binary)| binary.is_none()) {
                folder.warn(format_args!("a kernel in {} fails its checksum", path.display()));
            }
            let intact = rows.into_iter().filter_map(|(row, binary)| Some((row, binary?)));
            let fitting = intact.filter(|(_, binary)| binary.digest == digest);
            let fitting = fitting
                .filter_map(|(row, binary)| Some((device.fit(&binary.target)?, row, binary)));
            let Some((_, row, binary)) = fitting.min_by_key(|(fit, ..)| *fit) else {
                return Ok(None);
            };

            // Noting the use is worth neither a wait nor a warning.
            connection.busy_timeout(Duration::ZERO)?;
            let _ = connection.execute("UPDATE kernels SET used = ? WHERE rowid = ?", [now(), row]);
            Ok(Some(binary))
        })?
    }

    fn try_put(&self, binary: &Binary, compiler: &str) {
        self.database
            .attempt(|connection| self.insert(connection, std::slice::from_ref(binary), compiler));
    }

    fn put(&self, binaries: &[Binary], compiler: &str) -> Result<()> {
        let inserted =
            self.database.insist(|connection| self.insert(connection, binaries, compiler));
        inserted.map_err(|fault| self.database.error(fault))
    }

    fn scan(&self, visit: &mut dyn FnMut(Binary)) -> Result<usize> {
        self.database.inspect(|connection| Ok(damaged_rows(connection, visit)?.len()))
    }

    fn contents(&self) -> Result<Contents> {
        self.database.inspect(|connection| contents(connection))
    }

    fn prune(&self, bytes: u64) -> Result<Contents> {
        if !self.database.path.exists() {
            return Ok(Contents::default());
        }
        let removed = self.database.insist(|connection| {
            let transaction = write(connection)?;
            let before = contents(&transaction)?;
            for row in damaged_rows(&transaction, &mut drop)? {
                transaction.execute("DELETE FROM kernels WHERE rowid = ?", [row])?;
            }
            evict(&transaction, bytes)?;
            let after = contents(&transaction)?;
            transaction.commit()?;
            Ok(Contents {
                kernels: before.kernels - after.kernels,
                kernel_bytes: before.kernel_bytes.saturating_sub(after.kernel_bytes),
                ..Contents::default()
            })
        });
        removed.map_err(|fault| self.database.error(fault))
    }
}

/// The row's number, and its kernel if that is intact.
fn read(row: &Row<'_>) -> rusqlite::Result<(i64, Option<Binary>)> {
    Ok((row.get(5)?, checked(row).and_then(Binary::from_fields)))
}

fn damaged_rows(connection: &Connection, visit: &mut dyn FnMut(Binary)) -> Result<Vec<i64>, Fault> {
    check_structure(connection)?;
    let mut damaged = Vec::new();
    for row in connection.prepare(&format!("{SELECT} ORDER BY used"))?.query_map([], read)? {
        match row? {
            (_, Some(binary)) => visit(binary),
            (row, None) => damaged.push(row),
        }
    }
    Ok(damaged)
}

fn contents(connection: &Connection) -> Result<Contents, Fault> {
    let (kernels, bytes): (i64, f64) =
        connection
            .query_row("SELECT count(*), total(bytes) FROM kernels", [], |row| row.try_into())?;
    Ok(Contents { kernels: kernels as usize, kernel_bytes: bytes as u64, ..Contents::default() })
}

fn evict(connection: &Connection, limit: u64) -> Result<(), Fault> {
    if contents(connection)?.kernel_bytes > limit {
        connection.execute(
            "DELETE FROM kernels WHERE rowid IN (SELECT id FROM (
                SELECT rowid AS id, total(bytes) OVER (ORDER BY used DESC, rowid DESC) AS newer
                FROM kernels) WHERE newer > ?)",
            [limit as f64],
        )?;
    }
    Ok(())
}

/// Microseconds since 1970.
fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64)
}
