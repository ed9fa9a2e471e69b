package redolog

import "holdfast/internal/id"

// tail is the end of the log, in the writer's memory. Bytes never change once added, so messages
// may alias them.
type tail struct {
	start id.Position
	bytes []byte
}

func (t *tail) end() id.Position { return t.start + id.Position(len(t.bytes)) }

func (t *tail) add(entry Entry) id.Position {
	size := HeaderSize + len(entry.Payload)
	if cap(t.bytes)-len(t.bytes) < size {
		// append would grow a large slice by only a quarter, and copy it four times as often.
		t.bytes = append(make([]byte, 0, max(2*(len(t.bytes)+size), 4096)), t.bytes...)
	}
	entry.End = t.end() + id.Position(size)
	t.bytes = entry.AppendTo(t.bytes)
	return entry.End
}

// read returns whole entries between two positions: about limit bytes of them, and at least one.
func (t *tail) read(from, to id.Position, limit int) []byte {
	return wholeEntries(t.bytes[from-t.start:to-t.start], limit)
}

// dropBefore forgets the entries that start before position.
func (t *tail) dropBefore(position id.Position) {
	if position > t.start {
		dropped := len(wholeEntries(t.bytes, int(position-t.start)))
		t.start, t.bytes = t.start+id.Position(dropped), t.bytes[dropped:]
	}
}

// wholeEntries returns the entries of sound data that start within its first limit bytes.
func wholeEntries(data []byte, limit int) []byte {
	if len(data) <= limit {
		return data
	}
	size := 0
	for size < limit {
		size += EntrySize(data[size:])
	}
	return data[:size]
}
