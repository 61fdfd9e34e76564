//! The table of projects. Nothing in a row is trusted: `crate::projects` checks it before each use.

use touba_base::Result;

use super::Database;

/// A project as it is stored.
#[derive(Clone)]
pub(crate) struct ProjectRow {
    pub id: i64,
    pub slug: String,
    pub name: String,
    /// A full path or, for a project that Studio made, one from the data directory.
    pub path: String,
    /// For a project that Studio made, the random text that it left in the directory.
    pub mark: Option<String>,
    pub created_at: String,
}

impl Database {
    pub fn projects(&self) -> Result<Vec<ProjectRow>> {
        self.with(|db| {
            let mut select =
                db.prepare_cached("SELECT id, slug, name, path, mark, created_at FROM projects ORDER BY slug")?;
            let rows = select.query_map([], |row| {
                let (id, slug, name, path, mark, created_at) = row.try_into()?;
                Ok(ProjectRow { id, slug, name, path, mark, created_at })
            });
            rows?.collect()
        })
    }

    pub fn add_project(&self, slug: String, name: String, path: String, mark: Option<String>) -> Result<ProjectRow> {
        let insert = "INSERT INTO projects (slug, name, path, mark, created_at) VALUES (?, ?, ?, ?, ?)";
        let created_at = touba_records::now();
        let id = self.with(|db| db.prepare(insert)?.insert((&slug, &name, &path, &mark, &created_at)))?;
        Ok(ProjectRow { id, slug, name, path, mark, created_at })
    }

    /// Forgets a project, with its commands.
    pub fn remove_project(&self, id: i64) -> Result<()> {
        self.with(|db| db.execute("DELETE FROM projects WHERE id = ?", [id]).map(drop))
    }
}
