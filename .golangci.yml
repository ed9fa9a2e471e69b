version: "2"

run:
  build-tags: [all]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
  exclusions:
    presets: [std-error-handling]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allow-types-before: "*testing.T,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: superfluous-else
        - name: unexported-return
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming
    # Imports point down the list in docs/architecture.md, and packages on one line do not import each
    # other. Each rule closes some packages, with their subpackages, to all but those that it names.
    # So a new package can import nothing until it has its place here.
    depguard:
      rules:
        cli-sim:
          files: ["**/internal/**", "!$test", "!**/*test/*.go"]
          deny: [{pkg: holdfast/internal/cli}, {pkg: holdfast/internal/sim$}]
        drill:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill}/**"]
          deny: [{pkg: holdfast/internal/drill}]
        transfer-dashboard:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim}/**"]
          deny: [{pkg: holdfast/internal/transfer}, {pkg: holdfast/internal/dashboard}]
        devcluster:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet}/**"]
          deny: [{pkg: holdfast/internal/devcluster}]
        node:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node}/**"]
          deny: [{pkg: holdfast/internal/node}]
        controller:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller}/**"]
          deny: [{pkg: holdfast/internal/controller}]
        compute:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,compute}/**"]
          deny: [{pkg: holdfast/internal/compute}]
        endpoint:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node}/**"]
          deny: [{pkg: holdfast/internal/endpoint}]
        mount-postgres:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint}/**"]
          deny: [{pkg: holdfast/internal/mount}, {pkg: holdfast/internal/postgres}]
        volume:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint,mount,postgres}/**"]
          deny: [{pkg: holdfast/internal/volume}]
        pageserver:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint,mount,postgres,volume,pageserver}/**"]
          deny: [{pkg: holdfast/internal/pageserver}]
        safekeeper:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint,mount,postgres,volume,safekeeper}/**"]
          deny: [{pkg: holdfast/internal/safekeeper}]
        pageclient:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint,mount,postgres,volume}/**"]
          deny: [{pkg: holdfast/internal/pageclient}]
        layer-redolog-election:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint,mount,postgres,volume,pageserver,safekeeper,pageclient}/**"]
          deny: [{pkg: holdfast/internal/layer}, {pkg: holdfast/internal/redolog}, {pkg: holdfast/internal/election}]
        change:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint,mount,postgres,volume,pageserver,safekeeper,pageclient,layer,redolog,election}/**"]
          deny: [{pkg: holdfast/internal/change}]
        api-wire-bucket-disk:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint,mount,postgres,volume,pageserver,safekeeper,pageclient,layer,redolog,election,change}/**"]
          deny: [{pkg: holdfast/internal/api}, {pkg: holdfast/internal/wire}, {pkg: holdfast/internal/bucket}, {pkg: holdfast/internal/disk}]
        pki:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint,mount,postgres,volume,pageserver,safekeeper,pageclient,layer,redolog,election,change,api,wire,bucket,disk}/**"]
          deny: [{pkg: holdfast/internal/pki}]
        id-timing-codec-child-nowait-unixsocket:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/{cli,sim,drill,transfer,dashboard,simnet,devcluster,node,controller,compute,endpoint,mount,postgres,volume,pageserver,safekeeper,pageclient,layer,redolog,election,change,api,wire,bucket,disk,pki}/**"]
          deny: [{pkg: holdfast/internal/id}, {pkg: holdfast/internal/timing}, {pkg: holdfast/internal/codec}, {pkg: holdfast/internal/child}, {pkg: holdfast/internal/nowait}, {pkg: holdfast/internal/unixsocket}]
        only-for-tests:
          files: ["**/internal/**", "!$test", "!**/*test/*.go", "!**/internal/sim/**"]
          deny: [{pkg: holdfast/internal/need}, {pkg: holdfast/internal/simnet}, {pkg: holdfast/internal/bucket/buckettest}, {pkg: holdfast/internal/disk/disktest}, {pkg: holdfast/internal/safekeeper/safekeepertest}, {pkg: holdfast/internal/volume/volumetest}, {pkg: holdfast/internal/wire/wiretest}]
