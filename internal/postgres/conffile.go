package postgres

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/api"
)

const (
	// maxIncludeDepth is PostgreSQL's own limit.
	maxIncludeDepth = 10
	maxConfigSize   = 16 << 20
)

var (
	configurationLine = regexp.MustCompile(`^\s*([\w.$]+)\s*=?\s*('(?:[^'\\]|\\.|'')*'|[^\s#']+)\s*(?:#.*)?$`)
	unescapeValue     = strings.NewReplacer(`''`, `'`, `\\`, `\`, `\'`, `'`, `\n`, "\n", `\r`, "\r", `\t`, "\t")
)

// Unquote returns a value without the quotes that a configuration file may have around it.
func Unquote(value string) string {
	if len(value) >= 2 && value[0] == '\'' && value[len(value)-1] == '\'' {
		return unescapeValue.Replace(value[1 : len(value)-1])
	}
	return value
}

// ConfigurationLines returns the lines of postgresql.conf that set some parameters.
func ConfigurationLines(parameters []api.Parameter) string {
	var text strings.Builder
	for _, parameter := range parameters {
		if !parameter.Reset {
			text.WriteString(ConfigurationLine(parameter.Name, parameter.Value))
		}
	}
	return text.String()
}

// ReadConfiguration returns the parameters of a postgresql.conf and the files that it includes, in
// order: a later one overrides an earlier.
func ReadConfiguration(path string) ([]api.Parameter, error) { return readConfiguration(nil, path, 0) }

func readConfiguration(parameters []api.Parameter, path string, depth int) ([]api.Parameter, error) {
	file, err := os.Open(path)
	if err != nil {
		return parameters, err
	}
	defer file.Close()
	if depth > maxIncludeDepth {
		return nil, fmt.Errorf("%s: includes are nested more than %d deep", path, maxIncludeDepth)
	}
	lines := bufio.NewScanner(io.LimitReader(file, maxConfigSize))
	for number := 1; err == nil && lines.Scan(); number++ {
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		if line == "" || line[0] == '#' {
			continue
		}
		parts := configurationLine.FindStringSubmatch(line)
		if parts == nil {
			return nil, fmt.Errorf("%s:%d: this is not NAME = VALUE", path, number)
		}
		name, value := strings.ToLower(parts[1]), Unquote(parts[2])
		if slices.Contains([]string{"include", "include_if_exists", "include_dir"}, name) {
			if !filepath.IsAbs(value) {
				value = filepath.Join(filepath.Dir(path), value)
			}
			parameters, err = include(parameters, name, value, depth+1)
		} else {
			parameters = append(parameters, api.Parameter{Name: name, Value: value})
		}
	}
	return parameters, cmp.Or(err, lines.Err())
}

func include(parameters []api.Parameter, directive, path string, depth int) ([]api.Parameter, error) {
	if _, err := os.Stat(path); directive == "include_if_exists" && errors.Is(err, fs.ErrNotExist) {
		return parameters, nil
	}
	if directive != "include_dir" {
		return readConfiguration(parameters, path, depth)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if name := entry.Name(); err == nil && strings.HasSuffix(name, ".conf") && name[0] != '.' {
			parameters, err = readConfiguration(parameters, filepath.Join(path, name), depth)
		}
	}
	return parameters, err
}

// commentOut disables some parameters in a configuration file, if it exists.
func commentOut(path string, names ...string) error {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = regexp.QuoteMeta(name)
	}
	line := regexp.MustCompile(`(?mi)^[ \t]*(` + strings.Join(quoted, "|") + `)[ \t=]`)
	if err != nil || !line.Match(text) {
		return err
	}
	return replaceFile(path, line.ReplaceAll(text, []byte("#$0")))
}
