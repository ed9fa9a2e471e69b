package drill

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"holdfast/internal/drill/check"
	"holdfast/internal/drill/probe"
	"holdfast/internal/drill/rig"
	"holdfast/internal/timing"
)

const (
	accounts, balance = 1000, 100
	// window is how many of the newest marks a sighting covers.
	window = 200
)

var schema = fmt.Sprintf(`
	CREATE TABLE registers AS SELECT id, 0::bigint AS value FROM generate_series(0, %d) id;
	CREATE TABLE accounts AS SELECT id, %d::bigint AS balance, repeat('x', 200) AS filler FROM generate_series(1, %d) id;
	CREATE UNIQUE INDEX ON accounts (id);
	CREATE TABLE marks (id bigint PRIMARY KEY)`, registerCount-1, balance, accounts)

// sqlSession is a connection that knows when its server started.
type sqlSession struct {
	*pgx.Conn
	server time.Time
}

func (s sqlSession) Close() error { return s.PgConn().Conn().Close() }

func (s sqlSession) read(ctx context.Context, register int) (value int64, err error) {
	err = s.QueryRow(ctx, `SELECT value FROM registers WHERE id = $1`, register).Scan(&value)
	return value, err
}

func (s sqlSession) write(ctx context.Context, register int, value int64) error {
	_, err := s.Exec(ctx, `UPDATE registers SET value = $2 WHERE id = $1`, register, value)
	return err
}

func (s sqlSession) numbers(ctx context.Context, query string) ([]int64, error) {
	rows, _ := s.Query(ctx, query)
	return pgx.CollectRows(rows, pgx.RowTo[int64])
}

// sqlTraffic is the traffic that only a database can take.
type sqlTraffic struct {
	*Traffic
	marks     map[int64]check.Mark
	sightings []check.Sighting
	totals    []int64
}

// StartSQL starts checked traffic on a PostgreSQL that has not had any yet.
func StartSQL(ctx context.Context, url string, tools rig.Tools) (*Traffic, error) {
	target, err := probe.NewPostgres(ctx, url)
	if err == nil {
		err = target.With(ctx, func(conn *pgx.Conn) error { _, err := conn.Exec(ctx, schema); return err })
	}
	if err != nil {
		return nil, fmt.Errorf("make the drill's tables: %w", err)
	}
	connect := func(ctx context.Context, host int) (s sqlSession, err error) {
		if s.Conn, err = target.Dial(ctx, host); err != nil {
			return s, err
		}
		if err = s.QueryRow(ctx, `SELECT pg_postmaster_start_time()`).Scan(&s.server); err != nil {
			_ = s.Close()
		}
		return s, err
	}
	traffic, running := startTraffic(target, func(ctx context.Context, host int) (registerSession, error) { return connect(ctx, host) })
	t := &sqlTraffic{Traffic: traffic, marks: map[int64]check.Mark{}}
	for host, attempt := range []func(context.Context, sqlSession) error{t.transfer, t.transfer, t.mark, t.mark, t.look, t.look, t.look} {
		t.clients.Go(func() { probe.Repeat(running, host, clientLimit, connect, attempt, ignore) })
	}
	t.Target, t.final = target, append(t.final,
		namedCheck{"nothing seen is gone, nothing seen absent is back", func(ctx context.Context) (int, error) {
			var final []int64
			err := target.With(ctx, func(conn *pgx.Conn) (err error) {
				final, err = sqlSession{Conn: conn}.numbers(ctx, `SELECT id FROM marks`)
				return err
			})
			return len(t.sightings), cmp.Or(err, check.Sightings(t.marks, t.sightings, final))
		}},
		namedCheck{"bank transfers keep the total", func(context.Context) (int, error) { return len(t.totals), check.Totals(accounts*balance, t.totals) }},
		namedCheck{"pg_amcheck and data checksums", func(ctx context.Context) (int, error) { return 1, tools.Verify(ctx, url) }})
	return traffic, nil
}

func (*sqlTraffic) transfer(ctx context.Context, s sqlSession) error {
	from, amount := 1+rand.IntN(accounts-1), rand.IntN(2*balance)-balance
	return pgx.BeginFunc(ctx, s, func(tx pgx.Tx) error {
		const add = `UPDATE accounts SET balance = balance + $2 WHERE id = $1`
		_, first := tx.Exec(ctx, add, from, -amount)
		_, second := tx.Exec(ctx, add, from+1+rand.IntN(accounts-from), amount)
		return cmp.Or(first, second)
	})
}

func (t *sqlTraffic) mark(ctx context.Context, s sqlSession) error {
	t.mu.Lock()
	mark := int64(len(t.marks))
	t.marks[mark] = check.Mark{ID: mark, Server: s.server}
	t.mu.Unlock()
	_, err := s.Exec(ctx, `INSERT INTO marks VALUES ($1)`, mark)
	return err
}

func (t *sqlTraffic) look(ctx context.Context, s sqlSession) error {
	t.mu.Lock()
	sighting := check.Sighting{From: int64(len(t.marks)) - window, To: int64(len(t.marks)), Server: s.server}
	t.mu.Unlock()
	var err error
	if sighting.Present, err = s.numbers(ctx, fmt.Sprintf(`SELECT id FROM marks WHERE id >= %d`, sighting.From)); err != nil {
		return err
	}
	total, err := s.numbers(ctx, `SELECT sum(balance)::bigint FROM accounts`)
	t.mu.Lock()
	t.sightings, t.totals = append(t.sightings, sighting), append(t.totals, total...)
	t.mu.Unlock()
	timing.Sleep(ctx, 100*time.Millisecond)
	return err
}

// chore is heavier work that a fault may interrupt.
type chore struct {
	name       string
	statements []string
}

var chores = []chore{
	{"DDL", []string{
		`CREATE TABLE IF NOT EXISTS shapes AS SELECT g AS id FROM generate_series(1, 5000) g`, `CREATE INDEX ON shapes (id)`,
		`ALTER TABLE shapes ALTER id TYPE bigint`, `TRUNCATE shapes`, `DROP TABLE shapes`,
	}},
	{"CREATE DATABASE", []string{
		`DROP DATABASE IF EXISTS copied`, `CREATE DATABASE copied`, `DROP DATABASE copied`, `CREATE DATABASE copied STRATEGY file_copy`,
	}},
	{"vacuum", []string{`VACUUM (FREEZE, ANALYZE)`, `VACUUM FULL marks`, `REINDEX TABLE accounts`}},
	{"bulk load", []string{
		`CREATE TABLE IF NOT EXISTS bulk (id int PRIMARY KEY, text text)`, `TRUNCATE bulk`,
		`INSERT INTO bulk SELECT g, md5(g::text) FROM generate_series(1, 200000) g`,
	}},
	{"checkpoints", []string{`CHECKPOINT`}},
}

// start repeats the chore until stop is called.
func (c chore) start(target *probe.Postgres) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		connect := func(ctx context.Context, host int) (s sqlSession, err error) {
			s.Conn, err = target.Dial(ctx, host)
			return s, err
		}
		probe.Repeat(ctx, 0, 20*time.Second, connect, func(ctx context.Context, s sqlSession) (err error) {
			for i := 0; err == nil && i < len(c.statements); i++ {
				_, err = s.Exec(ctx, c.statements[i])
			}
			return err
		}, ignore)
	})
	return func() { cancel(); running.Wait() }
}
