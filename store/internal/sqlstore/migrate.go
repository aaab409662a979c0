package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/tillhook/tillhook/store"
)

// Migrations reads the numbered SQL files in a dialect's migrations folder, and
// puts qualifier where they say {schema}.
func Migrations(files fs.FS, qualifier string) []store.Migration {
	names, _ := fs.Glob(files, "migrations/*.sql") // the pattern is valid
	migrations := make([]store.Migration, len(names))
	for i, name := range names {
		script, _ := fs.ReadFile(files, name) // embedded
		migrations[i] = store.Migration{
			Version: i + 1,
			Name:    strings.TrimPrefix(name, "migrations/"),
			SQL:     strings.ReplaceAll(string(script), "{schema}", qualifier),
		}
	}
	return migrations
}

var selectSchema = &Statement{SQL: `SELECT version, readable_by, installation FROM tillhook_schema`}

// install makes sure that the schema is one that this code can use. A schema
// that is up to date is only read, so a host's role needs no right to change it.
func (s *Store) install(ctx context.Context, migrate bool) error {
	migrations := s.dialect.Migrations()
	var version, readableBy int
	read := func(t *tx) error {
		var tables int
		installed := s.dialect.Installed()
		installed.Scan = scanOne(&tables)
		if err := t.send(t.ctx, installed); err != nil || tables == 0 {
			return err
		}
		return t.send(t.ctx, Step{Statement: selectSchema, Rows: []Row{{}}, Scan: scanOne(&version, &readableBy, &s.installation)})
	}

	err := s.transact(ctx, Reading, store.WorkOptions{}, read)
	if err == nil && migrate && version < len(migrations) {
		err = s.transact(ctx, Working, store.WorkOptions{}, func(t *tx) error {
			// Replicas that start together take turns, and the later ones find nothing to do.
			if wait, _ := s.dialect.Lock(); wait != nil {
				if err := t.send(t.ctx, Step{Statement: wait, Rows: []Row{{store.NewID("migrate").Int64()}}}); err != nil {
					return err
				}
			}
			if err := read(t); err != nil {
				return err
			}
			for _, m := range migrations[min(version, len(migrations)):] {
				if _, err := t.ExecContext(t.ctx, m.SQL); err != nil {
					return fmt.Errorf("%s: %w", m.Name, err)
				}
			}
			return read(t)
		})
	}

	switch {
	case err != nil:
		return fmt.Errorf("store: set up the schema: %w", err)
	case version < len(migrations):
		return fmt.Errorf("store: the schema is at version %d and this release needs %d; apply the migrations, or stop skipping them", version, len(migrations))
	case readableBy > len(migrations):
		return fmt.Errorf("store: the schema is at version %d, which this release (version %d) cannot read; upgrade Tillhook", version, len(migrations))
	case s.installation == "":
		return errors.New("store: tillhook_schema has lost its installation id; restore that row from a backup")
	}
	s.version = version
	return nil
}
