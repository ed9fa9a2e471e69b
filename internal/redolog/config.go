package redolog

import (
	"cmp"
	"slices"

	"holdfast/internal/id"
)

// Config says which disks decide for a log. While Incoming is set the configuration is joint: a
// decision needs a majority of Members and a majority of Incoming.
type Config struct {
	Members  []id.Member `cbor:"1,keyasint"`
	Incoming []id.Member `cbor:"2,keyasint,omitempty"`
}

// Joint reports whether the members are changing.
func (c Config) Joint() bool { return len(c.Incoming) > 0 }

// Nodes returns the nodes of both halves, without repeats.
func (c Config) Nodes() []id.Node {
	nodes := id.NodesOf(slices.Concat(c.Members, c.Incoming))
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// Agreed returns the greatest value that a majority of each half has reached.
func Agreed[T cmp.Ordered](c Config, reached func(id.Member) T) T {
	agreed := majority(c.Members, reached)
	if c.Joint() {
		agreed = min(agreed, majority(c.Incoming, reached))
	}
	return agreed
}

// Accepts reports whether a majority of each half says yes.
func (c Config) Accepts(yes func(id.Member) bool) bool {
	return Agreed(c, func(member id.Member) int {
		if yes(member) {
			return 1
		}
		return 0
	}) == 1
}

func majority[T cmp.Ordered](members []id.Member, reached func(id.Member) T) T {
	if len(members) == 0 {
		return *new(T)
	}
	values := make([]T, 0, 7)
	for _, member := range members {
		values = append(values, reached(member))
	}
	slices.Sort(values)
	return values[(len(values)-1)/2]
}
