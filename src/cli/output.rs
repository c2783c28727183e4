//! What the commands print on standard output, and their exit status.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::Result;
use serde::Serialize;

/// Writes to standard output. It is no error if the reader has closed the pipe, as `head` does.
fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print(text: &str) -> Result<()> {
    print_with(|out| out.write_all(text.as_bytes()))
}

/// Prints indented JSON, without holding its text.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_with(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Prints one line for each row, with the columns aligned.
pub fn print_table<const N: usize>(rows: &[[String; N]]) -> Result<()> {
    print_rows(rows.iter().cloned())
}

/// Like [`print_table`], but holds one row at a time, and so makes each twice.
pub fn print_rows<const N: usize>(rows: impl Iterator<Item = [String; N]> + Clone) -> Result<()> {
    let widths = rows.clone().fold([0; N], |widths, row| {
        std::array::from_fn(|column| row[column].chars().count().max(widths[column]))
    });
    print_with(|out| {
        for row in rows {
            for (column, (cell, width)) in row.iter().zip(widths).enumerate() {
                // Cells quote tenants, who must not be able to forge a line or control the terminal.
                let cell = cell.replace(char::is_control, " ");
                if column + 1 == N {
                    writeln!(out, "{cell}")?;
                } else {
                    write!(out, "{cell:width$}  ")?;
                }
            }
        }
        Ok(())
    })
}

pub fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
