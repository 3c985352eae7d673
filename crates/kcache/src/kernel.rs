//! Kernel sources, and the variants built from them.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use wavelane_hal::{Architecture, ElementType, Vendor};

use crate::mirror::{Mirror, Mirrored};
use crate::prelude;
use crate::store::hash_fields;

/// A HIP source file or header.
#[derive(Clone, Eq)]
pub struct Source {
    name: Cow<'static, str>,
    text: Cow<'static, str>,
}

impl Source {
    /// A file, by the name that logs and `#include` know it by.
    pub fn new(name: impl Into<Cow<'static, str>>, text: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    /// As [`new`](Self::new), for a `static`.
    pub const fn from_static(name: &'static str, text: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), text: Cow::Borrowed(text) }
    }

    /// The file's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file's contents.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Every name in an `#include`, whether or not a conditional hides it.
    fn includes(&self) -> impl Iterator<Item = &str> {
        self.text.lines().filter_map(|line| {
            let directive = line.trim_start().strip_prefix('#')?.trim_start();
            directive.strip_prefix("include")?.split(['"', '<', '>']).nth(1)
        })
    }
}

/// Embedded texts are long, and nearly always the very same memory.
impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
            && (std::ptr::eq(self.text(), other.text()) || self.text == other.text)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A hash of all that decides a kernel's code, but for the compiler and the exact target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Digest(pub [u8; 16]);

/// One entry point, and everything needed to build it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kernel {
    source: Source,
    headers: Vec<Source>,
    options: Vec<String>,
    name: String,
    types: Vec<ElementType>,
    template: Option<Template>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Template {
    name: String,
    config: String,
    /// The template that is instantiated, if this one is only its function.
    runner: Option<String>,
    /// Types in the instance, and their Rust twins.
    mirrors: Vec<(&'static str, &'static Mirror)>,
}

impl Kernel {
    /// An `extern "C"` kernel that the source defines.
    pub fn entry(source: &Source, name: &str) -> Self {
        let (source, name) = (source.clone(), name.to_owned());
        Self {
            source,
            headers: Vec::new(),
            options: Vec::new(),
            name,
            types: Vec::new(),
            template: None,
        }
    }

    /// An instance of `template <class Config> struct`, which has a `Params` type, the constants
    /// `threads` and `blocks_per_unit`, and a static `run(const Params&)`.
    ///
    /// The `with_` methods fill in `Config`. On a plain [`entry`](Self::entry) they define macros.
    pub fn template(source: &Source, template: &str) -> Self {
        let mut kernel = Self::entry(source, template.rsplit("::").next().unwrap_or(template));
        // Selecting for a new shape describes its kernels anew, so this avoids growing and formatting.
        kernel.name.reserve(64);
        let config = String::with_capacity(512);
        let template =
            Template { name: template.to_owned(), config, runner: None, mirrors: Vec::new() };
        Self { template: Some(template), ..kernel }
    }

    /// An instance of the [template](Self::template) `runner`, whose `Config::Function` is the
    /// template `function` of one type. The kernel is named after the function.
    pub fn function(source: &Source, function: &str, runner: &str) -> Self {
        let config = format!("  template <class T> using Function = {function}<T>;\n");
        let template = Template {
            name: function.to_owned(),
            config,
            runner: Some(runner.to_owned()),
            mirrors: Vec::new(),
        };
        Self { template: Some(template), ..Self::template(source, function) }
    }

    /// Sets a type.
    pub fn with_type(mut self, name: &str, value: ElementType) -> Self {
        self.types.push(value);
        self.with("using", name, &["wl::", value.name()].concat(), value.name())
    }

    /// Sets an integer.
    pub fn with_int(self, name: &str, value: u32) -> Self {
        let value = value.to_string();
        self.with("static constexpr int", name, &value, &value)
    }

    /// Sets a flag.
    pub fn with_flag(self, name: &str, value: bool) -> Self {
        let (value, tag) = if value { ("true", "y") } else { ("false", "n") };
        self.with("static constexpr bool", name, value, tag)
    }

    fn with(mut self, declaration: &str, name: &str, value: &str, tag: &str) -> Self {
        let Some(template) = &mut self.template else {
            return self.with_option(format!("-D{name}={value}"));
        };
        template.config.extend(["  ", declaration, " ", name, " = ", value, ";\n"]);
        self.name.extend(["_", tag]);
        self
    }

    /// Lets a template compile only if its `Params` is [laid out](crate::mirror) like `P`.
    pub fn with_params<P: Mirrored>(self) -> Self {
        self.with_mirror("Params", P::MIRROR)
    }

    /// As [`with_params`](Self::with_params), for any of the template's member types.
    pub fn with_mirror(mut self, member: &'static str, mirror: &'static Mirror) -> Self {
        self.template.iter_mut().for_each(|template| template.mirrors.push((member, mirror)));
        self
    }

    /// Lets the source include this header, beside the prelude's.
    pub fn with_header(mut self, header: &Source) -> Self {
        self.headers.push(header.clone());
        self
    }

    /// As [`with_header`](Self::with_header), for several.
    pub fn with_headers(mut self, headers: &[Source]) -> Self {
        self.headers.extend_from_slice(headers);
        self
    }

    /// Passes an option to the compiler.
    pub fn with_option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// The entry point's symbol.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The template's name, which its instances share; else the entry point's.
    pub fn family(&self) -> &str {
        self.template.as_ref().map_or(&self.name, |template| &template.name)
    }

    /// The types that have been set.
    pub fn types(&self) -> &[ElementType] {
        &self.types
    }

    /// The file to compile: the source, and the lines that instantiate it.
    pub fn program(&self) -> Source {
        let Some(Template { name: template, config, runner, mirrors }) = &self.template else {
            return self.source.clone();
        };
        let (text, name) = (self.source.text(), &self.name);
        let template = runner.as_ref().unwrap_or(template);
        let mut instance =
            format!("struct Config {{\n{config}}};\nWL_KERNEL({name}, {template}<Config>)");
        for (index, (member, mirror)) in mirrors.iter().enumerate() {
            let twin = format!("Mirrored{index}");
            instance += &format!(
                "\nusing {twin} = {template}<Config>::{member};\n{}",
                mirror.assertions(&twin)
            );
        }
        Source::new(self.source.name.clone(), format!("{text}\n{instance}\n"))
    }

    /// The headers that the source includes, directly or not.
    pub fn headers(&self) -> Vec<&Source> {
        let mut reached = vec![&self.source];
        let mut next = 0;
        while let Some(&file) = reached.get(next) {
            for name in file.includes() {
                let known = self.headers.iter().chain(prelude::HEADERS).find(|h| h.name == name);
                reached.extend(known.filter(|_| !reached[1..].iter().any(|h| h.name == name)));
            }
            next += 1;
        }
        reached.split_off(1)
    }

    /// The compiler's options for this vendor, but for the one that names the target.
    pub fn options(&self, target: &Architecture) -> Vec<&str> {
        let usual: &[&str] = match target.vendor() {
            Vendor::Nvidia => &["-std=c++17", "-default-device"],
            _ => &["-std=c++17", "-O3"],
        };
        usual.iter().copied().chain(self.options.iter().map(String::as_str)).collect()
    }

    pub(crate) fn digest(&self, target: &Architecture) -> Digest {
        let program = self.program();
        let files = self.headers().into_iter().flat_map(|header| [header.name(), header.text()]);
        let parts =
            [self.name(), program.text()].into_iter().chain(files).chain(self.options(target));
        Digest(hash_fields(parts.map(str::as_bytes)).digest128().to_le_bytes())
    }
}

/// Leaves out the texts, which are long and seldom all that differs.
impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.options, self.source.text.len()).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(source: &'static str, used: &'static str, unused: &'static str) -> Digest {
        Kernel::entry(&Source::new("k.hip", source), "k")
            .with_header(&Source::new("outer.h", " # include <inner.h>"))
            .with_header(&Source::new("inner.h", used))
            .with_header(&Source::new("unused.h", unused))
            .digest(&Architecture::new("gfx942"))
    }

    #[test]
    fn the_digest_covers_exactly_the_files_that_are_included() {
        let base = digest("#include \"outer.h\"", "a", "a");
        assert_ne!(base, digest("#include \"outer.h\"\n", "a", "a"));
        assert_ne!(base, digest("#include \"outer.h\"", "b", "a"));
        assert_eq!(base, digest("#include \"outer.h\"", "a", "b"));
    }

    #[test]
    fn an_instance_names_each_argument() {
        let template = Kernel::template(&Source::new("k.hip", ""), "wl::K");
        let kernel =
            template.with_type("T", ElementType::F16).with_int("n", 8).with_flag("f", true);
        assert_eq!(
            kernel.program().text(),
            "\nstruct Config {\n  using T = wl::f16;\n  static constexpr int n = 8;\n  \
             static constexpr bool f = true;\n};\nWL_KERNEL(K_f16_8_y, wl::K<Config>)\n"
        );
    }

    #[test]
    fn the_digest_covers_options_and_template_arguments() {
        let target = Architecture::new("sm_90a");
        let kernel = Kernel::template(&Source::new("k.hip", ""), "wl::K");
        let tile = |size| kernel.clone().with_int("tile", size);
        assert_eq!(tile(64).name(), "K_64");
        assert_ne!(tile(64).digest(&target), tile(32).digest(&target));
        assert_ne!(tile(64).digest(&target), tile(64).with_option("-DX").digest(&target));
    }
}
