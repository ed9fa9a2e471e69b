package charter_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/bucket"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/id"
	"holdfast/internal/layer"
	"holdfast/internal/node/charter"
	"holdfast/internal/pageserver/ledger"
	"holdfast/internal/timing"
)

func TestRecoveryKeepsBranchesThatAreNewerThanTheCatalogsCopy(t *testing.T) {
	ctx, shard := t.Context(), id.Shard{Tenant: 1, Count: 1}
	b, err := bucket.Open(ctx, t.TempDir())
	require.NoError(t, err)
	marker := charter.Marker{Founders: []id.Node{"n1"}, BasePort: 7401}
	require.NoError(t, charter.Claim(ctx, b, marker))

	// The copy was made during a restore. After it the restore finished and a branch was made.
	require.NoError(t, marker.StoreCopy(ctx, b, 1, &catalog.State{
		Tenants: []catalog.Tenant{{ID: 1, Name: "app"}}, Shards: []catalog.Shard{{ID: shard}},
		Branches: []catalog.Branch{
			{Tenant: 1, ID: 1, Name: "main", Port: 7401, Stage: catalog.Live, Duty: api.Fence},
			{Tenant: 1, ID: 2, Name: "before", Port: 7403, Stage: catalog.Pending, Parent: 1, Origin: 50, Replaces: 1},
		},
	}))
	_, err = ledger.Store(ctx, b, &ledger.Index{Shard: shard, Name: api.IndexName{Generation: 1, Sequence: 1}, Branches: []ledger.Branch{
		{ID: 1, Runs: []layer.Run{{End: 100, Time: 1}}},
		{ID: 2, Parent: 1, Origin: 50, Runs: []layer.Run{{End: 200, Time: 2}}},
		{ID: 3, Parent: 2, Origin: 200, Runs: []layer.Run{{End: 300, Time: 3}}},
	}})
	require.NoError(t, err)

	report, err := charter.Recover(ctx, b, marker)
	require.NoError(t, err)
	moments := map[string]timing.Stamp{}
	for _, branch := range report {
		moments[branch.Branch] = timing.StampOf(branch.Time)
	}
	require.Equal(t, map[string]timing.Stamp{"app/before": 1, "app/main": 2, "app/recovered-3": 3}, moments)
}

func TestARepeatedRecoveryOwnsTheBucket(t *testing.T) {
	ctx := t.Context()
	b, err := bucket.Open(ctx, t.TempDir())
	require.NoError(t, err)
	lost, fresh := charter.Marker{Cluster: charter.Fingerprint{1}}, charter.Marker{Cluster: charter.Fingerprint{2}}
	require.NoError(t, charter.Claim(ctx, b, lost))

	// The first attempt got no further than its claim.
	fresh.Epoch = 1
	require.NoError(t, charter.Claim(ctx, b, fresh))
	_, err = charter.Recover(ctx, b, fresh)
	require.NoError(t, err)

	found, err := charter.Find(ctx, b, fresh.Cluster)
	require.NoError(t, err)
	require.Equal(t, id.Epoch(2), found.Epoch)
	_, err = charter.Find(ctx, b, lost.Cluster)
	require.ErrorIs(t, err, charter.ErrSuperseded)
}
