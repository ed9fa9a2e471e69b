package timing

import (
	"fmt"
	"strings"
	"time"
)

// Settings are the figures from which every time-out derives. All nodes of a cluster share them.
type Settings struct {
	// Tdiff bounds how far a node's cluster clock is from the agreed time.
	Tdiff time.Duration
	// Tst bounds a message's one-way delay.
	Tst time.Duration
	// Heartbeat is the period of heartbeats and keep-alives.
	Heartbeat time.Duration
	// OfflineAfter is the silence after which a node is offline, or a primary lost.
	OfflineAfter time.Duration
	// Lease is how long one acknowledgement lets a primary serve.
	Lease time.Duration
}

// Fast is the default, for nodes in one region.
func Fast() Settings {
	return Settings{
		Tdiff: 10 * time.Millisecond, Tst: 30 * time.Millisecond,
		Heartbeat: 100 * time.Millisecond, OfflineAfter: 500 * time.Millisecond, Lease: time.Second,
	}
}

// Relaxed suits distant zones and slow machines.
func Relaxed() Settings {
	return Settings{
		Tdiff: 50 * time.Millisecond, Tst: 150 * time.Millisecond,
		Heartbeat: 500 * time.Millisecond, OfflineAfter: 2500 * time.Millisecond, Lease: 5 * time.Second,
	}
}

// Classic holds the values that OceanBase and Neon publish.
func Classic() Settings {
	return Settings{
		Tdiff: 100 * time.Millisecond, Tst: 200 * time.Millisecond,
		Heartbeat: 5 * time.Second, OfflineAfter: 30 * time.Second, Lease: 15 * time.Second,
	}
}

var presets = []struct {
	name     string
	settings Settings
}{{"fast", Fast()}, {"relaxed", Relaxed()}, {"classic", Classic()}}

// PresetNames lists the presets, the default first.
func PresetNames() []string {
	names := make([]string, len(presets))
	for i, preset := range presets {
		names[i] = preset.name
	}
	return names
}

// Preset returns the settings of that name, in any letter case.
func Preset(name string) (Settings, error) {
	for _, preset := range presets {
		if strings.EqualFold(strings.TrimSpace(name), preset.name) {
			return preset.settings, nil
		}
	}
	return Settings{}, fmt.Errorf("unknown timing %.40q; choose one of %s", name, strings.Join(PresetNames(), ", "))
}

// Retry is how long a request may go unanswered before it is sent again: a round trip.
func (s Settings) Retry() time.Duration { return 2 * s.Tst }

// Login is how long a planned stop or move waits for a client that has begun to log in.
func (s Settings) Login() time.Duration { return 2 * s.OfflineAfter }

// Drift returns the most by which two monotonic clocks are assumed to disagree about a span of
// length d: 1%, twenty times what Linux lets NTP slew.
func Drift(d time.Duration) time.Duration { return d / 100 }
