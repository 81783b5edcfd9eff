//! containerd's configuration. Quorate edits the host's own files, and changes only what a kubelet needs.

#[cfg(test)]
mod tests;

use std::path::Path;

use serde::{Deserialize, Serialize};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use crate::model::host::system::{ConfigFile, Runtime};
use crate::model::ids::Digest;
use crate::model::program::Version;

/// The first release that a kubelet of today can talk to.
pub const OLDEST: Version = Version::new(1, 6, 0);
const CNI_PLUGINS: &str = "/opt/cni/bin";
const CNI_CONFIGS: &str = "/etc/cni/net.d";
const REGISTRIES: &str = "/etc/containerd/certs.d";
const RUNC_SHIM: &str = "io.containerd.runc.v2";

/// Pods inherit the limit. Without one they get 1,024 from containerd 2, and a billion from Debian's 1.7.
pub const DROP_IN: &str = "[Service]\nLimitNOFILE=1048576\n";

/// For upstream's binary. `KillMode` is what lets containers outlive it.
pub const UNIT: &str = "[Unit]
Description=containerd, installed by Quorate
After=network.target dbus.service

[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Restart=always
RestartSec=5
Delegate=yes
KillMode=process
TasksMax=infinity
LimitNPROC=infinity
OOMScoreAdjust=-999

[Install]
WantedBy=multi-user.target
";

/// No message quotes the file, which may hold a registry's password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{path} is not valid TOML at line {line}")]
    Unreadable { path: String, line: usize },
    #[error("in {path}, {key} is not a table")]
    NotATable { path: String, key: String },
    #[error("{path} has registry settings of its own, which registryMirror would replace")]
    OwnRegistries { path: String },
    #[error("{path} is one of the spec's files, and Quorate would have to edit it: {changes}")]
    FromSpec { path: String, changes: String },
}

/// A file's new text. It has no `Debug`, as it may hold a registry's password.
#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub path: String,
    /// The checksum of the text that it was made from.
    pub of: Digest,
    pub text: String,
}

/// What a host's containerd is given.
#[derive(Default, Serialize, Deserialize)]
pub struct Settings {
    pub edits: Vec<Edit>,
    /// What was set, in words for a plan.
    pub changes: Vec<String>,
    /// Where its plugins were before, if that is no longer searched.
    pub former_plugins: Option<String>,
    /// The folder of the registries' settings.
    pub registries: String,
    /// What a registry gets there. Empty without a mirror.
    pub mirror: String,
    pub uses_systemd_cgroups: bool,
}

impl Settings {
    /// Of all that is not in the edited files.
    pub fn digest(&self) -> Digest {
        Digest::of(format!("{DROP_IN}{}", self.mirror).as_bytes())
    }

    pub fn are_in_force(&self, runtime: &Runtime) -> bool {
        self.edits.is_empty() && runtime.settings == Some(self.digest())
    }
}

/// The paths and patterns of the files that this one has containerd read after it.
pub fn imports(file: &ConfigFile) -> Vec<String> {
    let Ok(document) = parse(file) else { return Vec::new() };
    let folder = Path::new(&file.path).parent().unwrap_or(Path::new("/"));
    strings(document.get("imports")).map(|path| folder.join(path).display().to_string()).collect()
}

pub fn settings(runtime: &Runtime, mirror: Option<&str>) -> Result<Settings, ConfigError> {
    let documents = runtime.files.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let version = runtime.version.unwrap_or(OLDEST);
    let mut config = Config { files: &runtime.files, documents, version, changes: Vec::new() };
    let mut settings = Settings { registries: REGISTRIES.to_owned(), ..Settings::default() };
    if config.documents.is_empty() {
        return Ok(settings);
    }
    let before: Vec<String> = config.documents.iter().map(ToString::to_string).collect();
    config.enable_cri();
    config.name_format();
    settings.uses_systemd_cgroups = config.follow_cgroups(runtime.has_unified_cgroups)?;
    settings.former_plugins = config.use_cni_folders()?;
    if let Some(url) = mirror {
        settings.registries = config.registry_folder()?;
        let host = Value::from(url);
        settings.mirror =
            format!("# Written by Quorate\n[host.{host}]\ncapabilities = [\"pull\", \"resolve\"]\n");
    }
    for ((file, document), before) in runtime.files.iter().zip(&config.documents).zip(before) {
        let text = document.to_string();
        if text != before {
            settings.edits.push(Edit { path: file.path.clone(), of: Digest::of(&file.bytes), text });
        }
    }
    Ok(Settings { changes: config.changes, ..settings })
}

/// The kubelet must use the same driver as containerd.
pub fn uses_systemd_cgroups(runtime: &Runtime) -> bool {
    settings(runtime, None).map_or(runtime.has_unified_cgroups, |settings| settings.uses_systemd_cgroups)
}

fn parse(file: &ConfigFile) -> Result<DocumentMut, ConfigError> {
    let at = |offset: usize| ConfigError::Unreadable {
        path: file.path.clone(),
        line: 1 + file.bytes.iter().take(offset).filter(|byte| **byte == b'\n').count(),
    };
    let text = str::from_utf8(&file.bytes).map_err(|error| at(error.valid_up_to()))?;
    text.parse().map_err(|error: toml_edit::TomlError| at(error.span().map_or(0, |span| span.start)))
}

fn strings(item: Option<&Item>) -> impl Iterator<Item = &str> {
    item.and_then(Item::as_array).into_iter().flatten().filter_map(Value::as_str)
}

/// The two halves of CRI, which format 3 keeps apart.
#[derive(Clone, Copy)]
enum Half {
    Runtime,
    Images,
}

/// A plugin's table in one of the files.
#[derive(Clone, Copy)]
struct Section {
    file: usize,
    plugin: &'static str,
}

struct Config<'a> {
    files: &'a [ConfigFile],
    documents: Vec<DocumentMut>,
    version: Version,
    changes: Vec<String>,
}

impl Config<'_> {
    fn format(&self, file: usize) -> Option<i64> {
        self.documents[file].get("version").and_then(Item::as_integer)
    }

    fn enable_cri(&mut self) {
        let is_cri =
            |value: &Value| value.as_str().is_some_and(|name| name.split('.').any(|word| word == "cri"));
        for (document, file) in self.documents.iter_mut().zip(self.files) {
            let disabled = document.get_mut("disabled_plugins").and_then(Item::as_array_mut);
            if let Some(disabled) = disabled.filter(|disabled| disabled.iter().any(is_cri)) {
                disabled.retain(|name| !is_cri(name));
                self.changes.push(format!("{}: CRI is taken out of disabled_plugins", file.path));
            }
        }
    }

    /// A file that names no format is of the first, whose plugins have short names. One that uses none of those
    /// means the same in the second, which every release reads.
    fn name_format(&mut self) {
        let has_short_names = self.documents.iter().any(|document| {
            let plugins = document.get("plugins").and_then(Item::as_table_like);
            let listed = ["disabled_plugins", "required_plugins"].map(|key| strings(document.get(key)));
            let configured = plugins.into_iter().flat_map(|plugins| plugins.iter().map(|(name, _)| name));
            listed.into_iter().flatten().chain(configured).any(|name| !name.contains('.'))
        });
        if self.format(0).is_none() && !has_short_names {
            self.documents[0].insert("version", toml_edit::value(2));
            self.changes.push(format!("{}: version = 2", self.files[0].path));
        }
    }

    /// The tables that containerd reads this half from, the one that wins first. It is never empty.
    fn sections(&self, half: Half) -> Vec<Section> {
        let split = match half {
            Half::Runtime => "io.containerd.cri.v1.runtime",
            Half::Images => "io.containerd.cri.v1.images",
        };
        let own_name = |file| match self.format(file).or(self.format(0)) {
            Some(3..) => split,
            Some(2) => "io.containerd.grpc.v1.cri",
            _ => "cri",
        };
        let has = |Section { file, plugin }: &Section| {
            self.documents[*file].get("plugins").and_then(|plugins| plugins.get(plugin)).is_some()
        };
        let each = (0..self.documents.len()).rev().flat_map(|file| {
            let names = (self.version.major >= 2).then_some(split).into_iter().chain([own_name(file)]);
            names.map(move |plugin| Section { file, plugin })
        });
        let mut found: Vec<Section> = each.filter(has).collect();
        // Before 2.0, a later file's table takes the place of an earlier one, and is not merged with it.
        if self.version.major < 2 {
            found.truncate(1);
        }
        if found.is_empty() {
            found.push(Section { file: 0, plugin: own_name(0) });
        }
        found
    }

    fn get(&self, Section { file, plugin }: Section, keys: &[&str]) -> Option<&Item> {
        let top = self.documents[file].get("plugins")?.get(plugin)?;
        keys.iter().try_fold(top, |item, key| item.get(key))
    }

    /// The table that decides a setting, which is the one to edit.
    fn deciding(&self, half: Half, keys: &[&str]) -> Section {
        let sections = self.sections(half);
        let with = |length| sections.iter().find(|section| self.get(**section, &keys[..length]).is_some());
        *(0..=keys.len()).rev().find_map(with).unwrap_or(&sections[0])
    }

    fn value(&self, half: Half, keys: &[&str]) -> Option<&Item> {
        self.get(self.deciding(half, keys), keys)
    }

    fn text(&self, half: Half, keys: &[&str]) -> Option<String> {
        self.value(half, keys)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
    }

    fn set(
        &mut self,
        half: Half,
        tables: &[&str],
        key: &str,
        value: impl Into<Value>,
    ) -> Result<(), ConfigError> {
        let Section { file, plugin } = self.deciding(half, &[tables, &[key]].concat());
        let (path, mut value) = (&self.files[file].path, value.into());
        let mut table: &mut dyn TableLike = self.documents[file].as_table_mut();
        let mut is_inline = false;
        for name in ["plugins", plugin].iter().chain(tables) {
            let mut empty = Table::new();
            empty.set_implicit(true);
            let empty =
                if is_inline { toml_edit::value(empty.into_inline_table()) } else { Item::Table(empty) };
            let item = table.entry(name).or_insert(empty);
            is_inline = item.is_inline_table();
            let wrong = || ConfigError::NotATable { path: path.clone(), key: (*name).to_owned() };
            table = item.as_table_like_mut().ok_or_else(wrong)?;
        }
        self.changes.push(format!("{path}: {}.{key} = {value}", tables.join(".")));
        match table.get_mut(key).and_then(Item::as_value_mut) {
            // A comment beside the old value stays.
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => drop(table.insert(key, Item::Value(value))),
        }
        Ok(())
    }

    /// With cgroup v2 the kubelet uses systemd's driver, and every runtime built on runc must too. With v1 the
    /// kubelet follows the default runtime. Says whether that uses systemd's.
    fn follow_cgroups(&mut self, is_unified: bool) -> Result<bool, ConfigError> {
        let default =
            self.text(Half::Runtime, &["containerd", "default_runtime_name"]).unwrap_or("runc".into());
        let uses_systemd = |config: &Self, name: &str| {
            let keys = ["containerd", "runtimes", name, "options", "SystemdCgroup"];
            config.value(Half::Runtime, &keys).and_then(Item::as_bool) == Some(true)
        };
        if !is_unified {
            return Ok(uses_systemd(self, &default));
        }
        let sections = self.sections(Half::Runtime).into_iter();
        let tables =
            sections.filter_map(|section| self.get(section, &["containerd", "runtimes"])?.as_table_like());
        let names: Vec<String> =
            tables.flat_map(|table| table.iter().map(|(name, _)| name.to_owned())).collect();
        for name in names.iter().chain([&default]) {
            let table = ["containerd", "runtimes", name];
            match self.text(Half::Runtime, &[&table[..], &["runtime_type"]].concat()) {
                // Naming a runtime drops containerd's own defaults for it.
                None if name == "runc" => self.set(Half::Runtime, &table, "runtime_type", RUNC_SHIM)?,
                Some(shim) if shim == RUNC_SHIM => {}
                _ => continue,
            }
            if !uses_systemd(self, name) {
                self.set(Half::Runtime, &[&table[..], &["options"]].concat(), "SystemdCgroup", true)?;
            }
        }
        Ok(true)
    }

    /// Gives the folder of plugins that is no longer searched, if there is one.
    fn use_cni_folders(&mut self) -> Result<Option<String>, ConfigError> {
        if self.text(Half::Runtime, &["cni", "conf_dir"]).is_some_and(|own| Path::new(&own) != CNI_CONFIGS) {
            self.set(Half::Runtime, &["cni"], "conf_dir", CNI_CONFIGS)?;
        }
        let one = self.text(Half::Runtime, &["cni", "bin_dir"]);
        let several: Vec<String> =
            strings(self.value(Half::Runtime, &["cni", "bin_dirs"])).map(str::to_owned).collect();
        // From 2.1 there is a list, which must not be given beside the single folder.
        let takes_list = self.version.line() >= (2, 1) && one.is_none();
        let is_split = self.deciding(Half::Runtime, &["cni"]).plugin.ends_with(".runtime");
        if takes_list && (is_split || !several.is_empty()) {
            if !several.iter().any(|folder| Path::new(folder) == CNI_PLUGINS) {
                let folders = several.iter().map(String::as_str).chain([CNI_PLUGINS]);
                self.set(Half::Runtime, &["cni"], "bin_dirs", Array::from_iter(folders))?;
            }
        } else if one.as_ref().is_none_or(|own| Path::new(own) != CNI_PLUGINS) {
            self.set(Half::Runtime, &["cni"], "bin_dir", CNI_PLUGINS)?;
            return Ok(one);
        }
        Ok(None)
    }

    /// The first folder that containerd looks for a registry's settings in.
    fn registry_folder(&mut self) -> Result<String, ConfigError> {
        let own = |config: &Self, key| ConfigError::OwnRegistries {
            path: config.files[config.deciding(Half::Images, &["registry", key]).file].path.clone(),
        };
        // containerd refuses these beside a folder.
        let mirrors = self.value(Half::Images, &["registry", "mirrors"]).and_then(Item::as_table_like);
        if mirrors.is_some_and(|mirrors| !mirrors.is_empty()) {
            return Err(own(self, "mirrors"));
        }
        let Some(folders) = self.text(Half::Images, &["registry", "config_path"]) else {
            self.set(Half::Images, &["registry"], "config_path", REGISTRIES)?;
            return Ok(REGISTRIES.to_owned());
        };
        let first = folders.split(':').next().unwrap_or_default();
        let is_plain =
            first.starts_with('/') && first.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
        if !is_plain {
            return Err(own(self, "config_path"));
        }
        // The transfer service takes a list, such as 2.2's own default, for one path, and so reads no folder at all.
        if first != folders && self.pulls_by_transfer_service() {
            self.set(Half::Images, &["registry"], "config_path", first)?;
        }
        Ok(first.to_owned())
    }

    /// It does from 2.1, unless a setting is one that only CRI's own pull can follow.
    fn pulls_by_transfer_service(&self) -> bool {
        let value = |key| self.value(Half::Images, &[key]);
        let is = |key, wanted| value(key).and_then(Item::as_bool) == Some(wanted);
        let has_entries = |key| {
            let table = self.value(Half::Images, &["registry", key]).and_then(Item::as_table_like);
            table.is_some_and(|table| !table.is_empty())
        };
        let own_pull = ["use_local_image_pull", "discard_unpacked_layers", "image_pull_with_sync_fs"];
        let pulls_itself = own_pull.iter().any(|key| is(key, true))
            || is("disable_snapshot_annotations", false)
            || value("max_concurrent_downloads").and_then(Item::as_integer).is_some_and(|most| most != 3)
            || has_entries("configs")
            || has_entries("auths");
        self.version.line() >= (2, 1) && !pulls_itself
    }
}
