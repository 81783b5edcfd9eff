//! Hosts in CSV, as spreadsheets and people save it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Entry, Located, entry, running_host, ssh_destination};
use crate::model::host::{ADDRESS_ANNOTATION, Host, SSH_ANNOTATION};
use crate::model::ids::{is_label_key, is_label_word, is_object_name};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many rows of titles and remarks may stand above the header.
const HEADER_WITHIN: usize = 50;
const SECRET_WORDS: [&str; 7] = ["pass", "pw", "secret", "token", "cred", "login", "auth"];
const BMC_ANNOTATION: &str = "quorate.dev/bmc";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Column {
    Name,
    Address,
    Namespace,
    Bmc,
    BmcUser,
    BmcPassword,
    BmcSecret,
    Mac,
    Ssh,
    SshUser,
    SshPort,
    Running,
    Label(String),
    /// It has no heading, or one that cannot or must not become a label.
    Ignored,
}

fn tidy(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

/// A cell without the quoting that spreadsheets add to keep text from becoming a number.
fn value(cell: &str) -> &str {
    let cell = tidy(cell);
    let quoted =
        cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.or_else(|| cell.strip_prefix('\'')).map_or(cell, tidy)
}

fn address(cell: &str) -> Option<IpAddr> {
    cell.split('/').next()?.trim_matches(['[', ']']).parse().ok()
}

impl Column {
    fn headed(heading: &str) -> Self {
        let key = value(heading)
            .trim_start_matches('#')
            .to_lowercase()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join("-");
        match key.replace(['-', '_'], "").as_str() {
            "name" | "hostname" => Self::Name,
            "address" | "ip" | "ipaddress" => Self::Address,
            "namespace" => Self::Namespace,
            "bmc" | "bmcaddress" | "bmcurl" | "bmcip" => Self::Bmc,
            "bmcuser" | "bmcusername" => Self::BmcUser,
            "bmcpassword" | "bmcpass" | "bmcpw" | "bmcpwd" => Self::BmcPassword,
            "bmcsecret" | "bmccredentials" | "credentialsname" => Self::BmcSecret,
            "mac" | "bootmac" | "macaddress" | "bootmacaddress" => Self::Mac,
            "ssh" | "sshhost" | "sshaddress" => Self::Ssh,
            "sshuser" | "sshusername" => Self::SshUser,
            "sshport" => Self::SshPort,
            "running" => Self::Running,
            // Labels are shown to everyone.
            word if SECRET_WORDS.iter().any(|part| word.contains(part)) || word.ends_with("key") => {
                Self::Ignored
            }
            _ if is_label_key(&key) && Host::is_inventory_label(&key) => Self::Label(key),
            _ => Self::Ignored,
        }
    }
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, csv::StringRecord)> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // The reader counts only line feeds, and places a record before the blank lines that lead up to it.
    let (mut line, mut counted) = (1, 0);
    reader.into_records().map_while(Result::ok).map(move |record| {
        let start = record.position().map_or(counted, |position| position.byte() as usize);
        let start = text.len() - text[start..].trim_start_matches(['\r', '\n']).len();
        let passed = &text[counted..start];
        line += (passed.matches(['\n', '\r']).count() - passed.matches("\r\n").count()) as u64;
        counted = start;
        (line, record)
    })
}

fn header(row: &csv::StringRecord) -> Option<Vec<Column>> {
    Some(row.iter().map(Column::headed).collect::<Vec<_>>())
        .filter(|columns| columns.contains(&Column::Name) && columns.contains(&Column::Address))
}

pub(super) fn read(text: &str) -> Result<Vec<Located>, String> {
    let with_header = |delimiter| {
        let mut rows = rows(text, delimiter);
        let (line, headings, columns) = rows
            .by_ref()
            .take(HEADER_WITHIN)
            .find_map(|(line, row)| header(&row).map(|columns| (line, row, columns)))?;
        Some((line, headings, columns, rows))
    };
    let missing = || {
        format!(
            ": has no header with the columns name and address in its first {HEADER_WITHIN} rows, and is not YAML or JSON. Add one"
        )
    };
    let (line, headings, mut columns, rows) =
        DELIMITERS.into_iter().find_map(with_header).ok_or_else(missing)?;

    let mut entries = Vec::new();
    let mut seen = BTreeMap::new();
    for (column, heading) in columns.iter().zip(&headings).filter(|(_, heading)| !value(heading).is_empty()) {
        if *column == Column::Ignored {
            entries.push((
                format!(":{line}"),
                Entry::Warning(format!(
                    "the column {:?} is not read: it may hold secrets, or cannot name a label",
                    value(heading)
                )),
            ));
        } else if let Some(first) = seen.insert(column, value(heading)) {
            return Err(format!(
                ":{line}: the columns {first:?} and {:?} mean the same. Rename or remove one",
                value(heading)
            ));
        }
    }
    for (line, row) in rows {
        let is_remark =
            row.iter().map(tidy).find(|cell| !cell.is_empty()).is_none_or(|first| first.starts_with('#'));
        // Files that were joined together repeat their header.
        if let Some(again) = header(&row) {
            columns = again;
        } else if is_remark {
            let cell = |wanted| {
                columns
                    .iter()
                    .zip(&row)
                    .find(|(column, _)| **column == wanted)
                    .map_or("", |(_, cell)| value(cell))
            };
            // It could be a row that was commented out, or one whose first cell is a spreadsheet's #N/A.
            if is_object_name(&cell(Column::Name).to_lowercase()) && address(cell(Column::Address)).is_some()
            {
                let why = format!(
                    "{} is left out, because its row starts with #. Delete the row, or mend that cell",
                    cell(Column::Name)
                );
                entries.push((format!(":{line}"), Entry::Problem(why)));
            }
        } else {
            let mut found = Vec::new();
            if let Err(why) = read_row(&columns, &row, &mut found) {
                found = vec![Entry::Problem(format!("this row is left out: {why}"))];
            }
            entries.extend(found.into_iter().map(|entry| (format!(":{line}"), entry)));
        }
    }
    Ok(entries)
}

fn read_row(columns: &[Column], row: &csv::StringRecord, found: &mut Vec<Entry>) -> Result<(), String> {
    if row.iter().skip(columns.len()).any(|cell| !tidy(cell).is_empty()) {
        return Err(format!(
            "it has {} cells, and the header has {}; quote cells that hold the separator",
            row.len(),
            columns.len()
        ));
    }
    // A note may span lines, but one whose later lines have cells of their own has lost its closing quote.
    let has_cells = |line: &str| {
        DELIMITERS
            .iter()
            .any(|delimiter| line.split(char::from(*delimiter)).count() > (columns.len() / 2).max(1))
    };
    if row.iter().any(|cell| cell.split(['\n', '\r']).skip(1).any(has_cells)) {
        return Err(
            "a quote is never closed, so it swallows the rows below, and they are left out too".into()
        );
    }
    let raw = |wanted: Column| {
        columns.iter().zip(row).find(|(column, _)| **column == wanted).map_or("", |(_, cell)| cell)
    };
    let cell = |wanted| value(raw(wanted));
    let name = cell(Column::Name).to_lowercase();
    if name.is_empty() {
        return Err("it has no name".into());
    }
    // It is repeated in what is said of each cell.
    if name.len() > 253 {
        return Err("its name has more than 253 characters".into());
    }
    let address: IpAddr = match cell(Column::Address) {
        "" => return Err(format!("{name:?} has no address")),
        text => address(text).ok_or_else(|| {
            format!("the address of {name:?} is not an IP address; a DNS name goes in the ssh column")
        })?,
    };

    let mut object = running_host(&name);
    object["metadata"]["namespace"] = cell(Column::Namespace).into();
    object["metadata"]["annotations"][ADDRESS_ANNOTATION] = address.to_string().into();
    match cell(Column::Running).to_lowercase().as_str() {
        "" | "yes" | "y" | "true" | "1" => {}
        "no" | "n" | "false" | "0" => object["spec"]["externallyProvisioned"] = false.into(),
        other => return Err(format!("running is {other:?} for {name}; write yes or no")),
    }
    if let [user, host, port] = [Column::SshUser, Column::Ssh, Column::SshPort].map(cell)
        && [user, host, port] != [""; 3]
    {
        let host = if host.is_empty() { address.to_string() } else { host.to_owned() };
        object["metadata"]["annotations"][SSH_ANNOTATION] = ssh_destination(user, &host, port)?.into();
    }
    if let mac @ [_, ..] = cell(Column::Mac).to_lowercase().replace([':', '-', '.'], "").as_bytes() {
        let pairs: Vec<_> = mac.chunks(2).map(String::from_utf8_lossy).collect();
        let is_mac = mac.len() == 12 && mac.iter().all(u8::is_ascii_hexdigit);
        object["spec"]["bootMACAddress"] = is_mac
            .then(|| pairs.join(":"))
            .ok_or(format!("the MAC address of {name} is not six bytes in hexadecimal"))?
            .into();
    }
    let login = [cell(Column::BmcUser), tidy(raw(Column::BmcPassword))];
    add_bmc(&mut object, &name, cell(Column::Bmc), login, cell(Column::BmcSecret), found)?;
    for (column, text) in columns.iter().zip(row.iter().map(value)).filter(|(_, text)| !text.is_empty()) {
        match column {
            Column::Label(key) if is_label_word(text) => object["metadata"]["labels"][key] = text.into(),
            Column::Label(key) => found.push(Entry::Warning(format!(
                "{name} gets no label {key}: a value is at most 63 letters, digits, '-', '_' and '.'"
            ))),
            _ => {}
        }
    }
    found.push(entry(&object));
    Ok(())
}

fn add_bmc(
    object: &mut Value,
    name: &str,
    bmc: &str,
    [user, password]: [&str; 2],
    secret: &str,
    found: &mut Vec<Entry>,
) -> Result<(), String> {
    if bmc.is_empty() {
        return Ok(());
    }
    if bmc.contains('@') {
        return Err(format!(
            "the BMC address of {name} holds a login; move that to the bmc-user and bmc-password columns"
        ));
    }
    let secret = if secret.is_empty() && !user.is_empty() && !password.is_empty() {
        let metadata = json!({"name": format!("{name}-bmc"), "namespace": object["metadata"]["namespace"]});
        found.push(entry(&json!({"kind": "Secret", "metadata": metadata, "stringData": {"username": user, "password": password}})));
        format!("{name}-bmc")
    } else {
        secret.to_owned()
    };
    if secret.is_empty() {
        found.push(Entry::Warning(format!(
            "{name} has a BMC but no login for it, so the address is only noted"
        )));
        object["metadata"]["annotations"][BMC_ANNOTATION] = bmc.into();
    } else {
        object["spec"]["bmc"] = json!({"address": bmc, "credentialsName": secret});
    }
    Ok(())
}
