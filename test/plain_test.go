package test

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/drill/rig"
	"holdfast/internal/need"
	"holdfast/internal/postgres"
)

// plain is a PostgreSQL that Holdfast does not run.
type plain struct {
	shell
	tools           rig.Tools
	data, port, url string
	account         postgres.Account
}

func newPlain(t *testing.T, tools rig.Tools) *plain {
	account, err := postgres.FindAccount()
	require.NoError(t, err)
	p := &plain{t: t, tools: tools, account: account, data: filepath.Join(need.OpenDir(t), "main"), port: freePort(t)}
	p.url = fmt.Sprintf("postgresql://postgres:old-secret@127.0.0.1:%s/postgres", p.port)
	t.Cleanup(func() { _ = p.program("pg_ctl", "stop", "--mode=immediate").Run() })
	return p
}

// startPlain makes and starts one. Unless its configuration is inside, that is kept apart, as Debian does.
func startPlain(t *testing.T, tools rig.Tools, inside bool) *plain {
	p := newPlain(t, tools)
	parent := filepath.Dir(p.data)
	p.must(os.WriteFile(filepath.Join(parent, "password"), []byte("old-secret"), 0o644))
	p.own(parent)
	p.control("initdb", "--no-sync", "--data-checksums", "--username=postgres", "--auth=scram-sha-256", "--pwfile", filepath.Join(parent, "password"))
	if inside {
		p.start()
		return p
	}
	for _, name := range []string{"pg_hba.conf", "pg_ident.conf", "postgresql.conf"} {
		p.must(os.Rename(filepath.Join(p.data, name), filepath.Join(parent, name)))
	}
	p.must(os.Mkdir(filepath.Join(parent, "conf.d"), 0o755), os.WriteFile(filepath.Join(parent, "conf.d", "10-app.conf"), []byte("Work_Mem '9MB' # tuned\r\n"), 0o644),
		os.WriteFile(filepath.Join(parent, "postgresql.conf"), fmt.Appendf(nil, "data_directory = '%s'\nhba_file = '%s/pg_hba.conf'\ninclude_dir = 'conf.d'\n", p.data, parent), 0o644))
	p.start("-c config_file=" + filepath.Join(parent, "postgresql.conf"))
	return p
}

func (p *plain) own(dir string) {
	p.must(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(path, int(p.account.UID), int(p.account.GID)))
	}))
}

func (p *plain) program(name string, arguments ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(string(p.tools), name), append(arguments, "--pgdata", p.data)...)
	if command.Dir, command.Env = "/", []string{"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Dir(p.data)}; os.Geteuid() == 0 {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: p.account.UID, Gid: p.account.GID}}
	}
	return command
}

func (p *plain) control(name string, arguments ...string) {
	p.t.Helper()
	output, err := p.program(name, arguments...).CombinedOutput()
	log, _ := os.ReadFile(filepath.Join(p.data, "server.log"))
	require.NoError(p.t, err, "%s%s", output, log)
}

func (p *plain) start(options ...string) {
	p.t.Helper()
	options = append(options, "-p", p.port, "-c unix_socket_directories= -c fsync=off -c wal_retrieve_retry_interval=100")
	p.control("pg_ctl", "start", "--log", filepath.Join(p.data, "server.log"), "--options", strings.Join(options, " "))
}
