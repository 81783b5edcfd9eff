//! Plain columns, as kubectl prints them.

use unicode_width::UnicodeWidthStr;

/// A longer cell shifts the rest of its own row. Padding all the others to fit it could take gigabytes.
const WIDEST: usize = 200;

/// One line for each row, with the columns aligned. A line break in a cell becomes a space.
pub fn align<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<[String; N]> =
        rows.into_iter().map(|row| row.map(|cell| cell.replace('\n', " "))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].width()).filter(|width| *width <= WIDEST).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width.saturating_sub(cell.width()) + 2)
        };
        row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn headed<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    align([header.map(str::to_owned)].into_iter().chain(rows))
}
