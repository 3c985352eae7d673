use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use wavelane_hal::{Backend, Device, Discovery};
use wavelane_kcache::{Cache, Compiler};

#[derive(clap::Args)]
pub struct Info {
    /// Prints one JSON object, and nothing else
    #[arg(long)]
    json: bool,
}

impl Info {
    pub fn run(&self) -> Result<()> {
        let (discovery, cache) = (Discovery::from_env(), Cache::shared()?);
        let inventory = discovery.inventory();
        let compilers = [Backend::Hip, Backend::Cuda].map(|backend| {
            let device = inventory.devices.iter().find(|device| device.id().backend() == backend);
            let compiler =
                device.map_or_else(|| Compiler::load(&discovery, backend), Compiler::for_device);
            (
                backend.to_string(),
                compiler
                    .map_or_else(|error| error.to_string(), |found| found.identity().to_owned())
                    .into(),
            )
        });
        let facts = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "devices": inventory.devices.iter().map(describe).collect::<Vec<_>>(),
            "unavailable": inventory.skipped.iter().map(|skip| skip.reason.to_string()).collect::<Vec<_>>(),
            "compilers": Value::Object(compilers.into_iter().collect()),
            "cache": cache.folder().map(|folder| folder.display().to_string()),
        });
        let mut out = std::io::stdout().lock();
        if self.json {
            writeln!(out, "{facts}")?
        } else {
            outline(&mut out, &facts, "")?
        }
        Ok(())
    }
}

fn describe(device: &Device) -> Value {
    let properties = device.properties();
    json!({
        "device": device.id().to_string(),
        "name": properties.name,
        "architecture": properties.architecture.target(),
        "clock_mhz": properties.clock_mhz,
        "compute_units": properties.compute_units,
        "wave_size": properties.wave_size,
        "threads_per_unit": properties.threads_per_unit,
        "registers_per_unit": properties.registers_per_unit,
        "shared_memory_bytes": properties.shared_memory_per_block,
        "global_memory_bytes": properties.global_memory,
        "free_memory_bytes": device.free_memory().ok(),
        "largest_allocation_bytes": properties.largest_allocation,
        "runtime_version": properties.runtime_version.map(|version| version.to_string()),
    })
}

/// The same facts as indented text, without the ones that do not apply.
fn outline(out: &mut impl Write, facts: &Value, indent: &str) -> std::io::Result<()> {
    let deeper = format!("{indent}  ");
    let Value::Object(fields) = facts else {
        return writeln!(out, "{indent}{}", facts.as_str().unwrap_or_default());
    };
    for (key, value) in fields {
        let label = key.trim_end_matches("_bytes").replace('_', " ");
        match value {
            Value::Null => {}
            Value::Number(number) if number.as_u64() == Some(0) => {}
            Value::Number(bytes) if key.ends_with("_bytes") => {
                let bytes = bytes.as_u64().unwrap_or_default();
                let (count, unit) =
                    if bytes < 1 << 20 { (bytes >> 10, "KiB") } else { (bytes >> 20, "MiB") };
                writeln!(out, "{deeper}{label}: {count} {unit}")?;
            }
            Value::Number(number) => writeln!(out, "{deeper}{label}: {number}")?,
            Value::String(id) if key == "device" => writeln!(out, "{indent}{id}")?,
            Value::String(text) if fields.contains_key("device") => {
                writeln!(out, "{deeper}{label}: {text}")?
            }
            Value::String(text) => writeln!(out, "{indent}{label}: {text}")?,
            nested => {
                writeln!(out, "{indent}{label}:")?;
                let items = nested.as_array().map_or(std::slice::from_ref(nested), Vec::as_slice);
                items.iter().try_for_each(|item| outline(out, item, &deeper))?;
            }
        }
    }
    Ok(())
}
