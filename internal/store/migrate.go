package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
)

//go:embed migrations
var migrations embed.FS

// migrate brings db up to date, each format in one transaction, so that an
// interrupted migration changes nothing. The caller keeps other processes from
// migrating meanwhile. If there is older data, it first calls beforeUpgrade.
func migrate(ctx context.Context, db *sql.DB, dialect goose.Dialect, docsOnly bool, beforeUpgrade func(from int64) error) error {
	name := "postgres"
	if dialect == goose.DialectSQLite3 {
		name = "sqlite"
	}
	files, err := fs.Sub(migrations, "migrations/"+name)
	if err != nil {
		return err
	}
	second := goose.NewGoMigration(2, &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error { return upgradeFormat1(ctx, tx, name) }}, nil)
	provider, err := goose.NewProvider(dialect, db, files, goose.WithTableName("hopguard_format"), goose.WithGoMigrations(second))
	if err != nil {
		return err
	}
	current, known, err := provider.GetVersions(ctx)
	switch {
	case err != nil || current == known:
		return err
	case current > known:
		return fmt.Errorf("it has format %d, from a newer release of hopguard; this one knows formats up to %d\nhint: upgrade hopguard, or restore a backup from before the upgrade", current, known)
	case current > 0 && docsOnly: // documents are the same in every format
		return nil
	case current > 0:
		if err := beforeUpgrade(current); err != nil {
			return err
		}
	}
	_, err = provider.Up(ctx)
	return err
}
