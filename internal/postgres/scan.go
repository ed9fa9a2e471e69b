package postgres

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// The files of two catalogs, unless VACUUM FULL has moved them: the relation map says.
const procCatalog, databaseCatalog = 1255, 1262

var (
	libraryReference = regexp.MustCompile(`\$libdir/[\w.-]+`)
	localeReference  = regexp.MustCompile(`[a-z]{2,3}_[A-Z]{2}[\w.@-]*`)
)

// ScanCatalogs lists the libraries and locales that a stopped data directory's catalogs mention,
// without a server: starting one would change the directory. It may list one whose user was
// dropped but not vacuumed away.
func ScanCatalogs(dir string) (libraries, locales []string, err error) {
	databases, err := os.ReadDir(filepath.Join(dir, "base"))
	if err != nil {
		return nil, nil, err
	}
	for _, database := range databases {
		if _, err := strconv.Atoi(database.Name()); err != nil {
			continue
		}
		pages, err := readCatalog(filepath.Join(dir, "base", database.Name()), procCatalog)
		if err != nil {
			return nil, nil, err
		}
		libraries = append(libraries, shortTexts(pages, libraryReference)...)
	}
	pages, err := readCatalog(filepath.Join(dir, "global"), databaseCatalog)
	locales = shortTexts(pages, localeReference)
	slices.Sort(locales)
	return LibraryNames(libraries), slices.Compact(locales), err
}

// shortTexts returns the text values that match a pattern, and not the names that happen to. A
// short text's header byte holds its length, itself included, above a set bit.
func shortTexts(pages []byte, pattern *regexp.Regexp) (texts []string) {
	for _, at := range pattern.FindAllIndex(pages, -1) {
		header := int(pages[max(at[0], 1)-1])
		if end := at[0] + header>>1 - 1; header&1 == 1 && at[0] < end && end <= at[1] && pattern.Match(pages[at[0]:end]) {
			texts = append(texts, string(pages[at[0]:end]))
		}
	}
	return texts
}

// readCatalog returns a mapped catalog's pages. The map is a magic number, a count, and that many
// pairs of a catalog and its file, all of four bytes.
func readCatalog(dir string, catalog uint32) ([]byte, error) {
	relationMap, err := os.ReadFile(filepath.Join(dir, "pg_filenode.map"))
	if err != nil {
		return nil, err
	}
	for pair := range slices.Chunk(relationMap[min(8, len(relationMap)):], 8) {
		if len(pair) == 8 && binary.NativeEndian.Uint32(pair) == catalog {
			return os.ReadFile(filepath.Join(dir, fmt.Sprint(binary.NativeEndian.Uint32(pair[4:]))))
		}
	}
	return nil, fmt.Errorf("%s/pg_filenode.map lacks the catalog %d", dir, catalog)
}
