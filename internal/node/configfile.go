package node

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"holdfast/internal/api"
)

const maxConfigSize = 1 << 20

// ReadConfig reads and checks a configuration file. Paths stay as written: see Config.Resolved.
func ReadConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("read the configuration: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
	if err != nil {
		return Config{}, fmt.Errorf("read the configuration: %w", err)
	}
	if len(text) > maxConfigSize {
		return Config{}, fmt.Errorf("%s is larger than 1 MiB, so it is not a node's configuration", path)
	}
	config, line, err := parseConfig(text)
	switch {
	case err == nil:
		return config, nil
	case line == 0:
		return Config{}, fmt.Errorf("%s: %w", path, err)
	default:
		return Config{}, fmt.Errorf("%s:%d: %w", path, line, err)
	}
}

// WriteConfig replaces a configuration file.
func WriteConfig(path string, config Config) error {
	text, err := toml.Marshal(config)
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, text, 0o644)
}

// parseConfig returns with an error the line to blame, or zero.
func parseConfig(text []byte) (config Config, line int, err error) {
	text = bytes.TrimPrefix(text, []byte("\ufeff")) // Some editors begin a file so.
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&config)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ = unknown.Errors[0].Position()
		return config, line, fmt.Errorf("unknown key %q", strings.Join(unknown.Errors[0].Key(), "."))
	}
	if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ = malformed.Position()
		return config, line, errors.New(strings.TrimPrefix(malformed.Error(), "toml: "))
	}
	if err != nil {
		return config, 0, err
	}
	for i, role := range config.Roles {
		config.Roles[i] = parseRole(string(role))
	}
	err = config.Check()
	if bad, ok := errors.AsType[*settingError](err); ok {
		line = lineOf(text, bad.key)
	}
	return config, line, err
}

// parseRole returns the role that a person means by text. Config.Check says whether it exists.
func parseRole(text string) api.Role { return api.Role(strings.ToLower(strings.TrimSpace(text))) }

// lineOf returns the line that sets a dotted key, or the inline table that holds it, or zero.
func lineOf(text []byte, key string) int {
	var parser unstable.Parser
	parser.Reset(text)
	table := ""
	for parser.NextExpression() {
		expression := parser.Expression()
		name, line := "", 0
		for parts := expression.Key(); parts.Next(); {
			name += string(parts.Node().Data) + "."
			line = parser.Shape(parts.Node().Raw).Start.Line
		}
		if expression.Kind != unstable.KeyValue {
			table = name
		} else if strings.HasPrefix(key+".", table+name) {
			return line
		}
	}
	return 0
}

// Keys returns the keys that Set takes: all but the table of peers.
func Keys() (keys []string) {
	for field := range reflect.TypeFor[Config]().Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("toml"), ","); field.Type.Kind() != reflect.Map {
			keys = append(keys, key)
		}
	}
	return keys
}

// Set overrides one key with a value as it is typed in a flag or the environment.
func (c *Config) Set(key, value string) error {
	switch key {
	case "roles":
		c.Roles = nil
		for role := range strings.SplitSeq(value, ",") {
			c.Roles = append(c.Roles, parseRole(role))
		}
		return nil
	case "weight":
		weight, err := strconv.ParseUint(strings.TrimSpace(value), 10, 8)
		if c.Weight = uint8(weight); err != nil {
			return fmt.Errorf("weight: %q is not a number from 0 to 255", value)
		}
		return nil
	}
	line, _ := toml.Marshal(map[string]string{key: value}) // A string always has an encoding.
	if err := toml.Unmarshal(line, c); err != nil {
		return fmt.Errorf("%s: %s", key, strings.TrimPrefix(err.Error(), "toml: "))
	}
	return nil
}
