package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/pki"
)

const (
	// answerTimeout is how long the first answer may take, and grace how much longer a better one.
	answerTimeout = 5 * time.Second
	grace         = 250 * time.Millisecond
	// A node answers for the status by asking all the others, so that should happen only once.
	statusHeadStart = 50 * time.Millisecond
	// submitTimeout outlasts a few elections at the slowest timing.
	submitTimeout  = time.Minute
	submitAttempts = 3
)

// Client talks to a cluster. It asks several nodes, so a dead or frozen one costs next to no time.
type Client struct {
	credentials *pki.Credentials
	preferred   atomic.Pointer[id.Node]

	mu    sync.Mutex
	nodes map[id.Node]*remote
}

// remote is the way to one node.
type remote struct {
	address string
	http    *http.Client
}

// NewClient returns a client for the nodes at the given addresses. It learns of others from each
// status. It makes no request.
func NewClient(credentials *pki.Credentials, addresses map[id.Node]string) *Client {
	client := &Client{credentials: credentials, nodes: map[id.Node]*remote{}}
	for name, address := range addresses {
		client.meet(name, address)
	}
	return client
}

func (c *Client) meet(name id.Node, address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes[name] != nil || address == "" {
		return
	}
	config := c.credentials.Client(name)
	config.NextProtos = []string{Protocol}
	c.nodes[name] = &remote{address, &http.Client{Transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: answerTimeout}).DialContext,
		TLSClientConfig:     config,
		TLSHandshakeTimeout: answerTimeout,
		IdleConnTimeout:     idleTimeout / 2,
		// Dials outlive their requests, and would pile up at a frozen node.
		MaxConnsPerHost: 8,
	}}}
}

func (c *Client) remotes() map[id.Node]*remote {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.nodes)
}

// Close drops the client's connections.
func (c *Client) Close() {
	for _, node := range c.remotes() {
		node.http.CloseIdleConnections()
	}
}

// on calls a procedure on one node. If that cannot be reached, the refusal says Unavailable.
func (p procedure[Request, Response]) on(ctx context.Context, c *Client, name id.Node, limit time.Duration, request Request) (response Response, err error) {
	node := c.remotes()[name]
	if node == nil {
		return response, api.Refuse(api.Unavailable, "no node is doing that work yet")
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	response, err = p.call(ctx, node, request)
	if _, refused := errors.AsType[*api.Refusal](err); err != nil && !refused {
		err = api.Refuse(api.Unavailable, "node %s: %v", name, err)
	}
	return response, err
}

func (p procedure[Request, Response]) call(ctx context.Context, node *remote, request Request) (Response, error) {
	client := connect.NewClient[Request, Response](node.http, "https://"+node.address+string(p),
		connect.WithCodec(jsonCodec{}), connect.WithReadMaxBytes(maxResponseSize))
	response, err := client.CallUnary(ctx, connect.NewRequest(&request))
	if err != nil {
		var zero Response
		return zero, fromWire(err)
	}
	return *response.Msg, nil
}

// ranked lists nodes, beginning with the one whose answer last sufficed.
func (c *Client) ranked(nodes map[id.Node]*remote) []id.Node {
	names, first := slices.Sorted(maps.Keys(nodes)), 0
	if preferred := c.preferred.Load(); preferred != nil {
		first = max(slices.Index(names, *preferred), 0)
	}
	return slices.Concat(names[first:], names[:first])
}

// gather asks every node. It returns their answers, at least one, as soon as they are enough or
// the others have had their grace. One node is given headStart before another is asked, then two
// more, and so on.
func (p procedure[Request, Response]) gather(ctx context.Context, c *Client, headStart, limit time.Duration, request Request, enough func([]Response) bool) ([]Response, error) {
	type outcome struct {
		node     id.Node
		response Response
		err      error
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	asking, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	nodes := c.remotes()
	outcomes := make(chan outcome, len(nodes))
	for rank, name := range c.ranked(nodes) {
		calls.Go(func() {
			select {
			case <-time.After(headStart * time.Duration(bits.Len(uint(rank)))):
			case <-asking.Done():
			}
			response, err := p.call(asking, nodes[name], request)
			outcomes <- outcome{name, response, err}
		})
	}

	var answers []Response
	var refusal *api.Refusal
	var graceTimer *time.Timer
	failures := map[id.Node]error{}
	for range nodes {
		got := <-outcomes
		if got.err == nil {
			if answers = append(answers, got.response); enough(answers) {
				c.preferred.Store(&got.node)
				break
			}
		} else if refused, ok := errors.AsType[*api.Refusal](got.err); !ok {
			failures[got.node] = got.err
			continue
		} else if refused.Code == api.Unavailable {
			refusal = cmp.Or(refusal, refused)
			continue
		} else {
			refusal = refused
		}
		if graceTimer == nil {
			graceTimer = time.AfterFunc(grace, cancel)
			defer graceTimer.Stop()
		}
	}
	switch {
	case len(answers) > 0:
		return answers, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case refusal != nil:
		return nil, refusal
	}
	return nil, noAnswer(failures)
}

func noAnswer(failures map[id.Node]error) error {
	var causes strings.Builder
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		cause := failures[name]
		if request, ok := errors.AsType[*url.Error](cause); ok {
			cause = request.Err
		}
		fmt.Fprintf(&causes, "\n  %s: %v", name, cause)
	}
	return fmt.Errorf("no node answers:%s", causes.String())
}

// Status returns the view of a node that has a controller, or else of the one that hears the most.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	views, err := statusProcedure.gather(ctx, c, statusHeadStart, answerTimeout, None{}, func(views []api.Status) bool { return views[len(views)-1].Controller != "" })
	if err != nil {
		return api.Status{}, err
	}
	best := views[len(views)-1]
	if best.Controller == "" {
		best = slices.MaxFunc(views, func(a, b api.Status) int { return nodesHeard(a) - nodesHeard(b) })
	}
	for _, node := range best.Nodes {
		c.meet(node.Name, node.Address)
	}
	return best, nil
}

func nodesHeard(status api.Status) (count int) {
	for _, node := range status.Nodes {
		if node.Answered {
			count++
		}
	}
	return count
}

// Events returns the events whose sequence is above after, as the best informed of a majority of
// the nodes knows them.
func (c *Client) Events(ctx context.Context, after uint64) ([]api.Event, error) {
	lists, err := eventsProcedure.gather(ctx, c, 0, answerTimeout, EventsQuery{after}, func(lists []EventList) bool { return len(lists) > len(c.remotes())/2 })
	if err != nil {
		return nil, err
	}
	newest := []api.Event{}
	for _, list := range lists {
		if n := len(list.Events); n > 0 && list.Events[n-1].Sequence > after {
			newest, after = list.Events, list.Events[n-1].Sequence
		}
	}
	return newest, nil
}

// Credentials returns what a client needs to reach a branch.
func (c *Client) Credentials(ctx context.Context, branch string) (api.Credentials, error) {
	answers, err := credentialsProcedure.gather(ctx, c, 0, answerTimeout, CredentialsQuery{branch}, func([]api.Credentials) bool { return true })
	if err != nil {
		return api.Credentials{}, err
	}
	return answers[0], nil
}

// Submit returns once the catalog holds the request's change. If a node or the controller fails
// meanwhile, it asks again under the same ID.
func (c *Client) Submit(ctx context.Context, request api.Request) (err error) {
	request.ID = rand.Uint64()
	for range submitAttempts {
		if err = c.submit(ctx, request); !unavailable(err) {
			return err
		}
	}
	return fmt.Errorf("%w; the change may still take effect: see `holdfast status`", err)
}

// submit goes through every node, since any may be frozen, and waits until most have the outcome,
// so that the next command sees it.
func (c *Client) submit(ctx context.Context, request api.Request) error {
	_, err := submitProcedure.gather(ctx, c, 0, submitTimeout, request, func(answers []None) bool { return len(answers) == len(c.remotes()) })
	return err
}

func unavailable(err error) bool {
	refusal, refused := errors.AsType[*api.Refusal](err)
	return refused && refusal.Code == api.Unavailable
}
