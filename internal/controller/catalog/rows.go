package catalog

import (
	"slices"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/timing"
)

// Holder is the one run of a node to which a term or a generation was issued.
type Holder struct {
	Node        id.Node        `cbor:"1,keyasint,omitempty"`
	Incarnation id.Incarnation `cbor:"2,keyasint,omitempty"`
}

// Reign is one controller's time as the catalog's writer.
type Reign struct {
	Controller id.Node `cbor:"1,keyasint"`
	Term       id.Term `cbor:"2,keyasint"`
}

// Identity is what a node says about itself.
type Identity struct {
	Incarnation id.Incarnation `cbor:"1,keyasint"`
	// Disk is zero without a safekeeper.
	Disk          id.Disk            `cbor:"2,keyasint"`
	Zone          string             `cbor:"3,keyasint"`
	Weight        int                `cbor:"4,keyasint"`
	Address       string             `cbor:"5,keyasint"`
	EndpointHost  string             `cbor:"6,keyasint"`
	PID           int                `cbor:"7,keyasint"`
	Roles         []api.Role         `cbor:"8,keyasint,omitempty"`
	Installations []api.Installation `cbor:"9,keyasint,omitempty"`
	// Stopping says that this run wants to hand its work over and end.
	Stopping bool `cbor:"10,keyasint,omitempty"`
}

// Has reports whether the node does a kind of work.
func (i *Identity) Has(role api.Role) bool { return slices.Contains(i.Roles, role) }

// Runs reports whether the node has a version of PostgreSQL, with the given libraries.
func (i *Identity) Runs(version int, libraries []string) bool {
	return i.Has(api.ComputeRole) && (version == api.NoPostgres || slices.ContainsFunc(i.Installations, func(found api.Installation) bool {
		return found.Version == version && !slices.ContainsFunc(libraries, func(name string) bool { return !slices.Contains(found.Libraries, name) })
	}))
}

// Node is a member of the cluster.
type Node struct {
	Name id.Node `cbor:"1,keyasint"`
	// Identity has no incarnation until the node has answered a heartbeat.
	Identity `cbor:"2,keyasint"`
	State    api.NodeState `cbor:"3,keyasint"`
	Policy   api.Policy    `cbor:"4,keyasint"`
	// Moves is how many moves the policy called for when it was set.
	Moves int `cbor:"5,keyasint,omitempty"`
}

// Leaving reports whether the node should give up its attachments, primaries and leadership.
func (n *Node) Leaving() bool {
	return n.Stopping || n.Policy == api.Draining || n.Policy == api.Removing
}

// Holder returns the node's current run.
func (n *Node) Holder() Holder { return Holder{n.Name, n.Incarnation} }

// Member returns the node's current disk as a member of a log.
func (n *Node) Member() id.Member { return id.Member{Node: n.Name, Disk: n.Disk} }

// Tenant is one PostgreSQL cluster.
type Tenant struct {
	ID              id.Tenant     `cbor:"1,keyasint"`
	Name            string        `cbor:"2,keyasint"`
	Retention       time.Duration `cbor:"3,keyasint"`
	PostgresVersion int           `cbor:"4,keyasint"`
	Password        string        `cbor:"5,keyasint"`
	// Deleted is final. The tenant has no branches, and stays until its shards are freed.
	Deleted bool   `cbor:"6,keyasint,omitempty"`
	User    string `cbor:"7,keyasint"`
	// Safekeepers is how many members each of its logs should have.
	Safekeepers int          `cbor:"8,keyasint"`
	Settings    api.Settings `cbor:"9,keyasint,omitzero"`
	// Since is when it first served. Earlier positions hold no complete database.
	Since timing.Stamp `cbor:"10,keyasint,omitempty"`
}

// Shard says where one part of a tenant's pages is served.
type Shard struct {
	ID         id.Shard      `cbor:"1,keyasint"`
	Attached   Holder        `cbor:"2,keyasint"`
	Generation id.Generation `cbor:"3,keyasint"`
	// Secondaries never include the attached or the outgoing node.
	Secondaries []id.Node `cbor:"4,keyasint,omitempty"`
	// Target is the secondary that warms up in the first half of a migration.
	Target id.Node `cbor:"5,keyasint,omitempty"`
	// Outgoing holds the previous generation, and still serves, in the second half.
	Outgoing Holder `cbor:"6,keyasint,omitzero"`
	// Avoid is where reads last stalled. No optional move goes there.
	Avoid id.Node `cbor:"7,keyasint,omitempty"`
	// Validated is the newest index that was reported while its generation was current, with the
	// highest position that any such index had for each branch.
	Validated api.Upload `cbor:"8,keyasint,omitzero"`
}

// Home is where the shard is attached once its migration, if any, is over.
func (s *Shard) Home() id.Node {
	if s.Target != "" {
		return s.Target
	}
	return s.Attached.Node
}

// Migrating reports whether a migration is under way.
func (s *Shard) Migrating() bool { return s.Target != "" || s.Outgoing.Node != "" }

// Locations returns every node that holds the shard, the attached one first.
func (s *Shard) Locations() []id.Node {
	nodes := append([]id.Node{s.Attached.Node, s.Outgoing.Node}, s.Secondaries...)
	return slices.DeleteFunc(nodes, func(node id.Node) bool { return node == "" })
}

// Uploaded returns what the validated index has of a branch, or zero.
func (s *Shard) Uploaded(branch id.Branch) api.BranchUpload {
	for _, upload := range s.Validated.Branches {
		if upload.Branch == branch {
			return upload
		}
	}
	return api.BranchUpload{}
}

// Branch is a volume, its log and its primary.
type Branch struct {
	Tenant id.Tenant `cbor:"1,keyasint"`
	ID     id.Branch `cbor:"2,keyasint"`
	Name   string    `cbor:"3,keyasint"`
	// Parent is zero for a tenant's first branch.
	Parent id.Branch   `cbor:"4,keyasint,omitempty"`
	Origin id.Position `cbor:"5,keyasint,omitempty"`
	Port   uint16      `cbor:"6,keyasint"`

	// Founders never change. Members is the last configuration that a primary reported committed,
	// which starts at MembersSince, and Wanted is the one that the primary should bring about.
	Founders     []id.Member `cbor:"7,keyasint"`
	Members      []id.Member `cbor:"8,keyasint"`
	MembersSince id.Position `cbor:"9,keyasint,omitempty"`
	Wanted       []id.Member `cbor:"10,keyasint"`

	Primary Holder  `cbor:"11,keyasint"`
	Term    id.Term `cbor:"12,keyasint"`
	// Served says that the primary of this term has admitted clients.
	Served bool `cbor:"13,keyasint,omitempty"`
	// Resigning is why the primary has been asked to end its term, and Successor who should have the next.
	Resigning string  `cbor:"16,keyasint,omitempty"`
	Successor id.Node `cbor:"14,keyasint,omitempty"`
	// Failures counts the terms before this one that ended early, in a row, on a live node.
	Failures int `cbor:"15,keyasint,omitempty"`
	// Duty is what its primary should do. This term was issued for TermDuty, and with the version
	// TermSettings of the tenant's settings.
	Duty         api.Duty `cbor:"17,keyasint,omitempty"`
	TermDuty     api.Duty `cbor:"18,keyasint,omitempty"`
	TermSettings uint64   `cbor:"19,keyasint,omitempty"`
	// Libraries are the modules that a node needs to be its primary.
	Libraries []string `cbor:"20,keyasint,omitempty"`

	Stage Stage `cbor:"21,keyasint,omitempty"`
	// Forked is the moment that Origin stands for.
	Forked timing.Stamp `cbor:"22,keyasint,omitempty"`
	// Replaces is the branch whose name it takes, or took, in a restore or a recovery.
	Replaces id.Branch `cbor:"23,keyasint,omitempty"`
}

// Stage is where a branch is in its life.
type Stage uint8

const (
	// Live has a log, a primary and a port.
	Live Stage = iota
	// Pending waits for every shard to pin its origin (rule 8). It has no log yet.
	Pending
	// Retiring was deleted, but a branch that replaced it needs entries that are only in its log.
	Retiring
	// Retired has no name and no log. It stays, in the bucket, for as long as it has children.
	Retired
)

// HasLog reports whether the branch is at a stage with a log and a primary.
func (b *Branch) HasLog() bool { return b.Stage == Live || b.Stage == Retiring }

// Importing reports whether the branch is being filled by an import.
func (b *Branch) Importing() bool { return b.Duty == api.Receive || b.Duty == api.Follow }

// Reconfiguring reports whether the log has yet to reach its wanted members.
func (b *Branch) Reconfiguring() bool { return !id.SameMembers(b.Members, b.Wanted) }

// SwapNames exchanges what clients know two branches by, as a restore does.
func (b *Branch) SwapNames(other *Branch) {
	b.Name, other.Name, b.Port, other.Port = other.Name, b.Name, other.Port, b.Port
}

// Replicas returns every disk that is a member of the log or about to become one.
func (b *Branch) Replicas() []id.Member {
	replicas := slices.Clip(b.Members)
	for _, member := range b.Wanted {
		if !slices.Contains(replicas, member) {
			replicas = append(replicas, member)
		}
	}
	return replicas
}

// Majority returns how many of n members make a majority.
func Majority(n int) int { return n/2 + 1 }

// Outcome remembers how a request ended, so that a repeat gets the same answer.
type Outcome struct {
	Request uint64          `cbor:"1,keyasint"`
	Code    api.RefusalCode `cbor:"2,keyasint,omitempty"`
	Message string          `cbor:"3,keyasint,omitempty"`
}

// Err returns the request's refusal, or nil.
func (o Outcome) Err() error {
	if o.Code == "" {
		return nil
	}
	return &api.Refusal{Code: o.Code, Message: o.Message}
}

// BranchName returns "tenant/branch".
func (t *Tenant) BranchName(branch *Branch) string { return t.Name + "/" + branch.Name }

// MigrateTo begins a migration.
func (s *Shard) MigrateTo(target id.Node) {
	if s.Target = target; !slices.Contains(s.Secondaries, target) {
		s.Secondaries = append(slices.Clip(s.Secondaries), target)
	}
}

// Retire returns all that is kept of a branch that only its children need.
func (b *Branch) Retire() Branch {
	return Branch{Tenant: b.Tenant, ID: b.ID, Parent: b.Parent, Origin: b.Origin, Forked: b.Forked, Replaces: b.Replaces, Stage: Retired}
}
