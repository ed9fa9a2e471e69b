package transfer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"holdfast/internal/postgres"
)

func baseBackupProgram(postgresBin string, version int) (string, error) {
	installations, err := postgres.Find(postgresBin)
	for _, found := range slices.Backward(installations) {
		if found.Version >= version {
			return found.Program("pg_basebackup"), nil
		}
	}
	return "", cmp.Or(err, fmt.Errorf("this machine needs pg_basebackup of version %d or newer; install it, or name its directory with --pg-bin", version))
}

var (
	backupProgress = regexp.MustCompile(`^ *(\d+)/(\d+) kB`)
	urlPassword    = regexp.MustCompile(`^(\w+://[^:@/]*):[^@/]*@`)
	queryPassword  = regexp.MustCompile(`([?&])password=[^&]*&?`)
	namedPassword  = regexp.MustCompile(`(\s|^)password\s*=\s*('(?:[^'\\]|\\.)*'|(?:[^\s\\]|\\.)*)`)
)

// withoutPassword takes either of libpq's forms: a URL, or NAME=VALUE pairs.
func withoutPassword(url string) string {
	if !strings.HasPrefix(url, "postgresql://") && !strings.HasPrefix(url, "postgres://") {
		return namedPassword.ReplaceAllString(url, "$1")
	}
	return strings.TrimRight(queryPassword.ReplaceAllString(urlPassword.ReplaceAllString(url, "$1@"), "$1"), "?&")
}

// runBaseBackup runs pg_basebackup. If consume is set, it is given the program's output.
func runBaseBackup(ctx context.Context, program, url string, consume func(io.Reader) error, progress Progress, arguments ...string) error {
	config, err := pgconn.ParseConfig(url)
	if err != nil {
		return err
	}
	// Anyone can read a process's arguments, so the password goes in its environment.
	url = withoutPassword(url)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	command := exec.CommandContext(ctx, program, append(arguments, "--dbname", url, "--checkpoint=fast", "--no-manifest", "--no-password", "--progress")...)
	command.Env = append(os.Environ(), "PGPASSWORD="+config.Password, "LC_ALL=C")
	// It forks, so its whole group must end.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	output, outputErr := command.StdoutPipe()
	messages, messagesErr := command.StderrPipe()
	runtime.LockOSThread() // The parent-death signal follows the forking thread.
	defer runtime.UnlockOSThread()
	if err := cmp.Or(outputErr, messagesErr, command.Start()); err != nil {
		return err
	}
	var complaints []string
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(messages); lines.Scan(); {
			if parts := backupProgress.FindStringSubmatch(lines.Text()); parts != nil {
				done, _ := strconv.ParseInt(parts[1], 10, 64)
				total, _ := strconv.ParseInt(parts[2], 10, 64)
				progress("copying", done<<10, total<<10)
			} else if strings.Contains(lines.Text(), "error") && len(complaints) < 3 {
				complaints = append(complaints, lines.Text())
			}
		}
	})
	if consume != nil {
		if err = consume(output); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			cancel()
		}
	}
	_, _ = io.Copy(io.Discard, output)
	reading.Wait()
	if failure := command.Wait(); failure != nil && ctx.Err() == nil {
		return fmt.Errorf("pg_basebackup failed (%w): %s", failure, strings.Join(complaints, "; "))
	}
	return cmp.Or(err, ctx.Err())
}
