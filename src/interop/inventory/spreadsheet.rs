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
    BmcSelfSigned,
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
        let lower = value(heading).trim_start_matches('#').to_lowercase();
        let key = Vec::from_iter(lower.split_whitespace()).join("-");
        let is_secret = |word: &str| SECRET_WORDS.iter().any(|it| word.contains(it)) || word.ends_with("key");
        match key.replace(['-', '_'], "").as_str() {
            "name" | "hostname" => Self::Name,
            "address" | "ip" | "ipaddress" => Self::Address,
            "namespace" => Self::Namespace,
            "bmc" | "bmcaddress" | "bmcurl" | "bmcip" => Self::Bmc,
            "bmcuser" | "bmcusername" => Self::BmcUser,
            "bmcpassword" | "bmcpass" | "bmcpw" | "bmcpwd" => Self::BmcPassword,
            "bmcsecret" | "bmccredentials" | "credentialsname" => Self::BmcSecret,
            "bmcselfsigned" | "disablecertificateverification" => Self::BmcSelfSigned,
            "mac" | "bootmac" | "macaddress" | "bootmacaddress" => Self::Mac,
            "ssh" | "sshhost" | "sshaddress" => Self::Ssh,
            "sshuser" | "sshusername" => Self::SshUser,
            "sshport" => Self::SshPort,
            "running" => Self::Running,
            // Labels are shown to everyone.
            word if is_secret(word) => Self::Ignored,
            _ if is_label_key(&key) && Host::is_inventory_label(&key) => Self::Label(key),
            _ => Self::Ignored,
        }
    }
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, csv::StringRecord)> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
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
    let columns = Vec::from_iter(row.iter().map(Column::headed));
    (columns.contains(&Column::Name) && columns.contains(&Column::Address)).then_some(columns)
}

fn raw_cell<'a>(columns: &[Column], row: &'a csv::StringRecord, wanted: Column) -> &'a str {
    columns.iter().zip(row).find(|(column, _)| **column == wanted).map_or("", |(_, cell)| cell)
}

pub(super) fn read(text: &str) -> Result<Vec<Located>, String> {
    let with_header = |delimiter| {
        let mut rows = rows(text, delimiter);
        let found =
            rows.by_ref().take(HEADER_WITHIN).find_map(|(line, row)| Some((header(&row)?, line, row)));
        Some((found?, rows))
    };
    let Some(((mut columns, line, headings), rows)) = DELIMITERS.into_iter().find_map(with_header) else {
        return Err(format!(
            ": has no header with the columns name and address in its first {HEADER_WITHIN} rows, and is not YAML or JSON. Add one"
        ));
    };

    let (mut entries, mut seen) = (Vec::new(), BTreeMap::new());
    for (column, heading) in columns.iter().zip(headings.iter().map(value)).filter(|(_, it)| !it.is_empty()) {
        if *column == Column::Ignored {
            let why =
                format!("the column {heading:?} is not read: it may hold secrets, or cannot name a label");
            entries.push((format!(":{line}"), Entry::Warning(why)));
        } else if let Some(first) = seen.insert(column, heading) {
            let why = format!("the columns {first:?} and {heading:?} mean the same");
            return Err(format!(":{line}: {why}. Rename or remove one"));
        }
    }
    for (line, row) in rows {
        let mut found = Vec::new();
        // Files that were joined together repeat their header.
        if let Some(again) = header(&row) {
            columns = again;
        } else if row.iter().map(tidy).find(|cell| !cell.is_empty()).is_none_or(|it| it.starts_with('#')) {
            let [name, ip] = [Column::Name, Column::Address].map(|it| value(raw_cell(&columns, &row, it)));
            // It could be a row that was commented out, or one whose first cell is a spreadsheet's #N/A.
            if is_object_name(&name.to_lowercase()) && address(ip).is_some() {
                let why = "because its row starts with #. Delete the row, or fix that cell";
                found.push(Entry::Problem(format!("{name} is left out, {why}")));
            }
        } else if let Err(why) = read_row(&columns, &row, &mut found) {
            found = vec![Entry::Problem(format!("this row is left out: {why}"))];
        }
        entries.extend(found.into_iter().map(|entry| (format!(":{line}"), entry)));
    }
    Ok(entries)
}

fn read_row(columns: &[Column], row: &csv::StringRecord, found: &mut Vec<Entry>) -> Result<(), String> {
    let (cells, width) = (row.len(), columns.len());
    if row.iter().skip(width).any(|cell| !tidy(cell).is_empty()) {
        return Err(format!(
            "it has {cells} cells, and the header has {width}; quote cells that hold the separator"
        ));
    }
    // A note may span lines, but one whose later lines have cells of their own has lost its closing quote.
    let has_cells =
        |line: &str| DELIMITERS.iter().any(|it| line.split(*it as char).count() > (width / 2).max(1));
    if row.iter().any(|cell| cell.split(['\n', '\r']).skip(1).any(has_cells)) {
        return Err("a quote is never closed, so the rows below it are left out too".into());
    }
    let raw = |wanted| raw_cell(columns, row, wanted);
    let cell = |wanted| value(raw(wanted));
    let name = cell(Column::Name).to_lowercase();
    if name.is_empty() {
        return Err("it has no name".into());
    }
    // The name is repeated in the message about each cell.
    if name.len() > 253 {
        return Err("its name has more than 253 characters".into());
    }
    if cell(Column::Address).is_empty() {
        return Err(format!("{name:?} has no address"));
    }
    let Some(address) = address(cell(Column::Address)) else {
        let advice = "a DNS name goes in the ssh column";
        return Err(format!("the address of {name:?} is not an IP address; {advice}"));
    };

    let mut object = running_host(&name);
    object["metadata"]["namespace"] = cell(Column::Namespace).into();
    object["metadata"]["annotations"][ADDRESS_ANNOTATION] = address.to_string().into();
    let yes_or_no = |column, heading| match cell(column).to_lowercase().as_str() {
        "" => Ok(None),
        "yes" | "y" | "true" | "1" => Ok(Some(true)),
        "no" | "n" | "false" | "0" => Ok(Some(false)),
        other => Err(format!("{heading} is {other:?} for {name}; write yes or no")),
    };
    object["spec"]["externallyProvisioned"] = yes_or_no(Column::Running, "running")?.unwrap_or(true).into();
    let [user, host, port] = [Column::SshUser, Column::Ssh, Column::SshPort].map(cell);
    if [user, host, port] != [""; 3] {
        let host = if host.is_empty() { address.to_string() } else { host.to_owned() };
        object["metadata"]["annotations"][SSH_ANNOTATION] = ssh_destination(user, &host, port)?.into();
    }
    if let mac @ [_, ..] = cell(Column::Mac).to_lowercase().replace([':', '-', '.'], "").as_bytes() {
        if mac.len() != 12 || !mac.iter().all(u8::is_ascii_hexdigit) {
            return Err(format!("the MAC address of {name} is not six bytes in hexadecimal"));
        }
        let pairs = Vec::from_iter(mac.chunks(2).map(String::from_utf8_lossy));
        object["spec"]["bootMACAddress"] = pairs.join(":").into();
    }
    if !cell(Column::Bmc).is_empty() {
        found.extend(add_bmc(&mut object, &name, raw)?);
    }
    if let Some(is_self_signed) = yes_or_no(Column::BmcSelfSigned, "bmc-self-signed")?
        && object["spec"]["bmc"].is_object()
    {
        object["spec"]["bmc"]["disableCertificateVerification"] = is_self_signed.into();
    }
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

/// Returns the Secret that was made from the row's login, or a warning if there is no login.
fn add_bmc<'a>(
    object: &mut Value,
    name: &str,
    raw: impl Fn(Column) -> &'a str,
) -> Result<Option<Entry>, String> {
    let [bmc, user, secret] = [Column::Bmc, Column::BmcUser, Column::BmcSecret].map(|it| value(raw(it)));
    let password = tidy(raw(Column::BmcPassword));
    if bmc.contains('@') {
        let advice = "move that to the bmc-user and bmc-password columns";
        return Err(format!("the BMC address of {name} holds a login; {advice}"));
    }
    if !secret.is_empty() {
        object["spec"]["bmc"] = json!({"address": bmc, "credentialsName": secret});
        return Ok(None);
    }
    if user.is_empty() || password.is_empty() {
        object["metadata"]["annotations"][BMC_ANNOTATION] = bmc.into();
        let warning =
            format!("{name} has a BMC but no login for it, so the address is only recorded in an annotation");
        return Ok(Some(Entry::Warning(warning)));
    }
    let metadata = json!({"name": format!("{name}-bmc"), "namespace": object["metadata"]["namespace"]});
    object["spec"]["bmc"] = json!({"address": bmc, "credentialsName": metadata["name"]});
    let login = json!({"username": user, "password": password});
    Ok(Some(entry(&json!({"kind": "Secret", "metadata": metadata, "stringData": login}))))
}
