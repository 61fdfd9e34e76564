-- Whether any record before `head` was written without Studio seeing it. Of the runs that are there, that is not known.
ALTER TABLE runs ADD COLUMN has_a_gap INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET has_a_gap = 1 WHERE head IS NOT NULL;
