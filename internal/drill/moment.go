package drill

import (
	"context"
	"fmt"
	"time"

	"holdfast/internal/node/admin"
	"holdfast/internal/timing"
)

// ClockError is how far a branch's moment may be from the time asked for: two cluster clocks'
// error at the default timing, and the millisecond to which times are kept.
const ClockError = 21 * time.Millisecond

// CheckMoment checks that a branch has every commit acknowledged before a moment, and none begun after it.
func (t *Traffic) CheckMoment(ctx context.Context, client *admin.Client, branch string, moment time.Time) error {
	url, err := client.URL(ctx, branch, admin.URLOptions{})
	if err != nil {
		return err
	}
	copied, err := t.Target.At(url)
	if err != nil {
		return err
	}
	rows, err := copied.Present(ctx, nil)
	for err != nil && timing.Sleep(ctx, 100*time.Millisecond) {
		rows, err = copied.Present(ctx, nil) // Its primary may be failing over.
	}
	if err != nil {
		return err
	}
	ledger := t.Ledger()
	if missing := ledger.Without(rows); len(missing) > 0 && missing[0].Acknowledged.Before(moment.Add(-ClockError)) {
		return fmt.Errorf("%s lacks a commit from %v before its moment", branch, moment.Sub(missing[0].Acknowledged))
	}
	later := ledger.BegunAfter(moment.Add(ClockError))
	if present := len(later) - len(later.Without(rows)); present > 0 {
		return fmt.Errorf("%s has %d commits that began after its moment", branch, present)
	}
	return nil
}
