//go:build !linux

package store

import "github.com/ncruces/go-sqlite3/vfs"

func syncInPlace(vfs.File) (tried bool, err error) { return false, nil }
