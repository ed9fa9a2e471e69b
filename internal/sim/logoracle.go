package sim

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"holdfast/internal/change"
	"holdfast/internal/id"
	"holdfast/internal/redolog"
	"holdfast/internal/wire"
)

// entry is one entry of a log.
type entry struct {
	start, end id.Position
	term       id.Term
	// tag ends the payload, and is in no other entry.
	tag       uint64
	page      id.Page
	writtenAt time.Duration
}

// place identifies an entry.
type place struct {
	term id.Term
	end  id.Position
}

func placeOf(e entry) place { return place{e.term, e.end} }

// logTruth is all that is known of one log.
type logTruth struct {
	commit, floor id.Position
	written       map[place]entry
	// acked are the entries whose commits a client was told of, in order.
	acked []entry
	// read has the term of the entry that readers were given at each end.
	read map[id.Position]id.Term
	// starts has where each term that got to work began.
	starts   []place
	terms    map[id.Term]*termTruth
	promised map[id.Disk]*redolog.Promise
	// changes counts changes of members.
	changes int
}

// termTruth is what one writer has said and been told.
type termTruth struct {
	writer  id.Incarnation
	history redolog.History
	floor   id.Position
	flushed map[id.Disk]id.Position
	// began says that its start-working record has been sent.
	began bool
}

func (o *oracle) log(number id.Log) *logTruth {
	if o.logs[number] == nil {
		o.logs[number] = &logTruth{
			written: map[place]entry{}, read: map[id.Position]id.Term{}, terms: map[id.Term]*termTruth{}, promised: map[id.Disk]*redolog.Promise{},
		}
	}
	return o.logs[number]
}

func (o *oracle) onSend(from, to wire.Addr, message wire.Message) bool {
	o.digest = (o.digest^uint64(o.Now()))*1099511628211 + uint64(len(message.Kind()))
	switch m := message.(type) {
	case *redolog.Promise:
		o.onPromise(m)
	case *redolog.Join:
		o.onJoin(m)
	case *redolog.Append:
		o.onAppend(m)
	case *redolog.Ack:
		o.onAck(o.node(from.Node), m)
	case *redolog.Fetched:
		if m.Query.Epoch == (redolog.EpochID{}) && m.Next > m.Query.From {
			o.onRead(m)
		}
	}
	return !o.agentsMuted || from.Service != wire.Agent || to.Service != wire.Agent
}

func (o *oracle) onPromise(m *redolog.Promise) {
	log := o.log(m.Log)
	if last := log.promised[m.Disk]; last != nil && (m.Term < last.Term || m.Term == last.Term && m.Writer != last.Writer) {
		o.fail("rule 2: a replica of log %d promises term %d after promising term %d to another writer", m.Log, m.Term, last.Term)
	}
	if log.promised[m.Disk] = m; m.Repairing {
		o.count("a repairing replica answered a takeover")
	}
}

func (o *oracle) onJoin(m *redolog.Join) {
	log := o.log(m.Log)
	if log.terms[m.Term] == nil {
		log.terms[m.Term] = &termTruth{writer: m.Writer, flushed: map[id.Disk]id.Position{}}
		if m.History.Last().Config.Joint() {
			o.count("a takeover found a joint configuration")
		}
	}
	term := log.terms[m.Term]
	if term.writer != m.Writer {
		o.fail("rule 2: term %d of log %d has two writers", m.Term, m.Log)
	}
	if n := len(m.History); n > 1 {
		before, after := m.History[n-2].Config, m.History[n-1].Config
		if !id.SameMembers(before.Members, after.Members) && !id.SameMembers(before.Incoming, after.Members) {
			o.fail("rule 5: log %d changes its members without a joint configuration", m.Log)
		}
		if after.Joint() {
			log.changes++
		}
	}
	term.history, term.floor = m.History, m.Floor
	// A floor claims that all before it is committed, and the catalog's snapshot at it too. A writer
	// that is replaced at once may say so in no other way.
	claimed := m.Floor
	if m.Log == id.CatalogLog && m.Floor > 0 {
		epoch, _ := m.History.At(m.Floor)
		claimed = max(claimed, o.proposed[redolog.EpochID{Term: epoch.Term, Start: m.Floor}].End)
	}
	o.committed(m.Log, m.Term, claimed)
}

func (o *oracle) onAppend(m *redolog.Append) {
	log := o.log(m.Log)
	term := log.terms[m.Epoch.Term]
	_, _ = redolog.Walk(m.Entries, m.From, func(e redolog.Entry) {
		if term.began = term.began || e.Term == m.Epoch.Term && e.Kind == redolog.StartWorking; e.Term == m.Epoch.Term && !term.began {
			o.fail("rule 3: term %d of log %d writes before its start-working record", e.Term, m.Log)
		}
		if m.Log == id.CatalogLog {
			o.proposed[redolog.EpochID{Term: e.Term, Start: e.Position}] = e
		}
		if e.Term < m.Epoch.Term {
			o.count("a takeover passed an undecided entry on")
		}
	})
	o.committed(m.Log, m.Epoch.Term, m.Commit)
	if m.Floor <= log.floor {
		return
	}
	if log.floor = m.Floor; m.Log != id.CatalogLog {
		o.checkTrim(id.Branch(m.Log), m.Floor)
	} else if o.count("the catalog was trimmed"); !slices.Contains(o.snapshots, m.Floor) {
		o.fail("rule 6: the catalog is trimmed to %d, where no snapshot starts", m.Floor)
	}
}

// committed checks a writer's claim against the acknowledgements that were really sent.
func (o *oracle) committed(number id.Log, by id.Term, position id.Position) {
	log := o.log(number)
	term := log.terms[by]
	if position <= log.commit || !slices.ContainsFunc(term.history, func(e redolog.Epoch) bool { return e.ID.Term == by }) {
		return
	}
	if branch := o.catalog.Branch(1, id.Branch(number)); number != id.CatalogLog && (branch == nil || position <= branch.Origin) {
		return
	}
	backs := func(t *termTruth, e redolog.Epoch) bool {
		return e.Config.Accepts(func(member id.Member) bool { return t.flushed[member.Disk] >= position })
	}
	if !slices.ContainsFunc(term.history, func(e redolog.Epoch) bool { return e.ID.Term == by && backs(term, e) }) {
		o.fail("rule 1: term %d of log %d commits up to %d, which no majority has flushed", by, number, position)
	}
	for log.commit = position; number == id.CatalogLog && o.catalogEnd < position; {
		epoch, _ := term.history.At(o.catalogEnd)
		e, sent := o.proposed[redolog.EpochID{Term: epoch.Term, Start: o.catalogEnd}]
		if !sent {
			o.fail("rule 1: the catalog is committed over a gap at %d", o.catalogEnd)
		}
		if o.catalogEnd = e.End; e.Kind == redolog.Data {
			o.noteRecord(e)
		}
	}
}

func (o *oracle) onAck(n *node, m *redolog.Ack) {
	log := o.log(m.Log)
	term := log.terms[m.Epoch.Term]
	if m.End <= term.flushed[m.Disk] {
		return
	}
	term.flushed[m.Disk] = m.End
	if last, known := log.written[place{m.Epoch.Term, m.End}]; known && m.End > max(log.floor, term.floor) && !n.damaged && o.Chance(0.25) {
		if name, _ := n.locate(last.tag); name == "" {
			o.fail("rule 2: %s acknowledges position %d of log %d, which is not on its disk", n.host.Node, m.End, m.Log)
		}
	}
}

// locate finds where an entry's tag, or the half of it before a segment ends, is durably stored.
func (n *node) locate(tag uint64) (name string, offset int) {
	var wanted [8]byte
	binary.BigEndian.PutUint64(wanted[:], tag)
	names, _ := n.disk.List()
	for _, name := range names {
		stored := n.disk.Stored(name)
		if offset := bytes.Index(stored, wanted[:]); offset >= 0 {
			return name, offset
		}
		for split := 1; split < len(wanted); split++ {
			if bytes.HasSuffix(stored, wanted[:split]) {
				return name, len(stored) - split
			}
		}
	}
	return "", 0
}

func (o *oracle) tookOver(number id.Log, term id.Term, start id.Position) {
	log := o.log(number)
	if n := len(log.acked); n > 0 && log.acked[n-1].term < term && log.acked[n-1].end > start {
		o.fail("rule 3: term %d of log %d starts at %d, before an acknowledged commit", term, number, start)
	}
	o.committed(number, term, start)
	log.starts = append(log.starts, place{term, start})
}

func (o *oracle) acknowledged(p *primary, e entry) {
	log := o.log(p.Branch.Log())
	o.committed(p.Branch.Log(), p.Term, e.end)
	o.checkNoGhost(p.Branch.Log(), placeOf(e))
	at, _ := slices.BinarySearchFunc(log.acked, e.end, func(other entry, end id.Position) int { return cmp.Compare(other.end, end) })
	if at > 0 && log.acked[at-1].end > e.start || at < len(log.acked) && log.acked[at].start < e.end {
		o.fail("rule 1: two commits of log %d were acknowledged at position %d", p.Branch, e.start)
	}
	log.acked, o.ackedAt[p.Branch] = slices.Insert(log.acked, at, e), max(o.ackedAt[p.Branch], e.writtenAt)
}

func (o *oracle) checkNoGhost(number id.Log, e place) {
	for _, start := range o.log(number).starts {
		if e.term < start.term && e.end > start.end {
			o.fail("rule 3: an entry of term %d is in log %d at %d, which term %d served without", e.term, number, e.end, start.term)
		}
	}
}

// onRead checks what a reader is given: only committed entries, the same for all, and every
// acknowledged one that concerns it.
func (o *oracle) onRead(m *redolog.Fetched) {
	number, log := m.Query.Log, o.log(m.Query.Log)
	if m.Next > log.commit {
		o.fail("rule 4: a reader is given log %d up to %d, but only %d is committed", number, m.Next, log.commit)
	}
	given := map[place]bool{}
	for data := m.Entries; len(data) > 0; data = data[redolog.EntrySize(data):] {
		// Each entry is walked alone, since a shard's reader gets only some, and those shortened.
		size, end := redolog.EntrySize(data), id.Position(binary.LittleEndian.Uint64(data[8:]))
		e, err := redolog.Walk(data[:size], end-id.Position(size), nil)
		if term, read := log.read[end]; err != nil || read && term != e.Term {
			o.fail("rule 9: a reader is given a damaged entry, or another one than before, at %d of log %d", end, number)
		}
		log.read[end], given[place{e.Term, end}] = e.Term, true
		o.checkNoGhost(number, place{e.Term, end})
	}
	first, _ := slices.BinarySearchFunc(log.acked, m.Query.From, func(e entry, from id.Position) int { return cmp.Compare(e.start, from) })
	for _, e := range log.acked[first:] {
		if shard := m.Query.Shard; e.end <= m.Next && !given[placeOf(e)] && change.ShardOf(e.page, shard.Count) == shard.Index {
			o.fail("rule 1: the acknowledged commit at %d of log %d is lost", e.start, number)
		}
	}
}
