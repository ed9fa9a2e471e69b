//go:build all

package test

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/need"
	"holdfast/internal/node"
)

var picture = flag.String("picture", "", "where to save a picture of the dashboard")

func TestDashboard(t *testing.T) {
	t.Parallel()
	browser := need.Program(t, "chromium")
	c := start(t, withShards(2), func(o *rig.Options) {
		usual := o.Cluster.Configure
		o.Cluster.Configure = func(name id.Node, config *node.Config) {
			usual(name, config)
			config.Zone = map[id.Node]string{"n1": "east", "n2": "north", "n3": "west"}[name]
			if name == "n3" && *picture == "" {
				config.Zone = "<img src=x>"
			}
		}
	})
	c.run("branch", "create", "app/staging")
	c.run("branch", "create", "app/migration", "--from", "staging")
	// On a busy machine the safekeepers may miss a primary first, and then no detection is timed.
	c.eventually("a failover from a node that is offline", func() bool {
		c.failOver()
		return regexp.MustCompile(`app/main moves.*is offline`).MatchString(c.run("events"))
	})
	c.run("switchover", "app")
	roles := c.healthy()
	link := c.background(c.command("dashboard")).expect(`http://\S+`)
	page, _, _ := strings.Cut(link, "#")
	response, err := http.Get(page + "view")
	c.must(err, response.Body.Close())
	require.Equal(t, http.StatusUnauthorized, response.StatusCode)

	ctx, cancel := chromedp.NewExecAllocator(t.Context(), append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(browser), chromedp.NoSandbox,
		chromedp.WindowSize(1180, 900), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	c.must(chromedp.Do(ctx, chromedp.Navigate(link)))
	text := func(selector string) string {
		found, err := chromedp.Run(ctx, chromedp.Evaluate[string](fmt.Sprintf(`document.querySelector(%q).innerText`, selector)))
		c.must(err)
		return found
	}
	c.eventually("the page", func() bool { return text("#verdict") == "Healthy" })
	require.Regexp(t, `(?s)app/main\s+serving\s+`+string(roles.Primary)+`.*└─ app/staging.*    └─ app/migration`, text("#branches"))
	require.Regexp(t, `is offline\s+\d+ ms\s+detection`, text("#failovers"))
	if *picture != "" {
		png, err := chromedp.Run(ctx, chromedp.FullScreenshot(100))
		c.must(err, os.WriteFile(*picture, png, 0o644))
		return
	}
	require.Regexp(t, `(?s)zone east.*n1.*zone <img src=x>.*n3`, text("#zones"))
	c.must(c.Kill(roles.Attached))
	c.eventually("the warning", func() bool {
		return strings.Contains(text("#warnings"), fmt.Sprintf("node %s is offline", roles.Attached))
	})
}

func TestPromtoolAcceptsTheAlertRules(t *testing.T) {
	t.Parallel()
	output, err := exec.Command(need.Program(t, "promtool"), "check", "rules", "../deploy/alerts.yml").CombinedOutput()
	require.NoError(t, err, "%s", output)
}
