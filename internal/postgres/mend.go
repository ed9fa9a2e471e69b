package postgres

import (
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
)

var relationMap = regexp.MustCompile(`(base/\d+)/pg_filenode\.map`)

// mending repeats a recovery that stops for lack of a dead database's directory.
//
// A CREATE DATABASE that fails removes its directory with no checkpoint. If one began just after the
// directory was made, replay starts at the write of the relation map, and that alone of all records
// does not make the directory again. Replay goes on to remove it.
func (c Config) mending(recovery func() error) error {
	var missing []string
	for {
		err := recovery()
		if err == nil {
			return nil
		}
		match := relationMap.FindStringSubmatch(err.Error())
		if match == nil || slices.Contains(missing, match[1]) {
			return err
		}
		missing = append(missing, match[1])
		for _, dir := range missing {
			if failure := c.Account.MakeDir(filepath.Join(c.DataDir(), dir)); failure != nil && !errors.Is(failure, fs.ErrExist) {
				return errors.Join(err, failure)
			}
		}
	}
}
