VERSION := $(shell sed -n 's/^const version = "\(.*\)"/\1/p' cmd/kubelet-switch/main.go)
NAME    := kubelet-switch-$(VERSION)
ARCHES  := amd64 arm64
BUILD   := CGO_ENABLED=0 go build -trimpath -buildvcs=false -tags urfave_cli_no_docs -ldflags '-s -w'
UNITS   := $(DESTDIR)/usr/lib/systemd/system
SCRIPTS := .ci/run e2e/lab/lab e2e/lab/prepare e2e/testdata/*.sh $(filter-out %.conf,$(wildcard packaging/hooks/*)) packaging/deb/p* packaging/completions/kubelet-switch.bash
# Runs the real-node tests that match a pattern. RUN=pattern replaces the default pattern of any target that calls this.
e2e      = e2e/lab/prepare $(2) && go test -tags e2e -count=1 -timeout 0 -v ./e2e -run '$(or $(RUN),$(1))'

define manuals
install -Dm644 -t $(1)/usr/share/man/man8 packaging/kubelet-switch.8
install -Dm644 packaging/completions/kubelet-switch.bash $(1)/usr/share/bash-completion/completions/kubelet-switch
install -Dm644 packaging/completions/kubelet-switch.zsh $(1)/usr/share/zsh/site-functions/_kubelet-switch
install -Dm644 -t $(1)/usr/share/fish/vendor_completions.d packaging/completions/kubelet-switch.fish
endef

.PHONY: build test lint demo install e2e e2e-full soak bench node rpm deb dist image clean
.NOTPARALLEL:

build:
	$(BUILD) -o bin/kubelet-switch ./cmd/kubelet-switch

test:
	go test ./...
	cd packaging/fleet && go test ./...

lint:
	go vet -tags e2e ./...
	golangci-lint run
	cd packaging/fleet && go vet ./... && golangci-lint run
	shellcheck -x $(SCRIPTS)
	cd packaging/fleet && promtool check rules alerts.yaml && promtool test rules alerts_test.yaml

demo: build
	go run ./demo bin/kubelet-switch

# Installs everything except /usr/bin/kubelet. `kubelet-switch install` or the package kubelet-switch-loader replaces that file.
install: build
	install -Dm755 bin/kubelet-switch $(DESTDIR)/usr/bin/kubelet-switch
	ln -sf kubelet-switch $(DESTDIR)/usr/bin/kubectl-kubelet_switch
	install -Dm644 -t $(UNITS) systemd/kubelet-switch-*
	install -d $(UNITS)/multi-user.target.wants $(UNITS)/timers.target.wants $(UNITS)/paths.target.wants $(UNITS)/kubelet.service.wants
	ln -sf ../kubelet-switch-boot.service $(UNITS)/multi-user.target.wants/
	ln -sf ../kubelet-switch-notice.timer $(UNITS)/timers.target.wants/
	ln -sf ../kubelet-switch-update.path ../kubelet-switch-verdict.path $(UNITS)/paths.target.wants/
	ln -sf ../kubelet-switch-hold.service $(UNITS)/kubelet.service.wants/
	install -Dm644 packaging/hooks/apply.conf $(DESTDIR)/usr/lib/tmpfiles.d/kubelet-switch.conf
	install -Dm755 packaging/hooks/zypp $(DESTDIR)/usr/lib/zypp/plugins/commit/kubelet-switch
	install -Dm755 packaging/hooks/tukit $(DESTDIR)/usr/lib/tukit/plugins/kubelet-switch
	install -Dm755 packaging/hooks/health-checker $(DESTDIR)/usr/libexec/health-checker/kubelet-switch
	install -Dm644 -t $(DESTDIR)/usr/share/fillup-templates packaging/sysconfig.kubelet-switch
	$(call manuals,$(DESTDIR))

e2e: build
	$(call e2e,^TestCI)

e2e-full: build
	$(call e2e,^Test(CI|Full),full)

soak: build
	$(call e2e,^TestSoak)

bench: build
	$(call e2e,^TestBench)

node: build
	e2e/lab/prepare
	e2e/lab/lab up
	e2e/lab/lab put bin/kubelet-switch /usr/local/bin/
	@echo 'The node stays up after you leave this shell. To end it: e2e/lab/lab down'
	e2e/lab/lab ssh

# The source tarball contains the tracked files and the vendored modules, so rpmbuild needs no network.
rpm:
	rm -rf dist/rpm && mkdir -p dist/rpm/SOURCES/$(NAME)
	git ls-files -z | xargs -0 cp --parents -t dist/rpm/SOURCES/$(NAME)
	cd dist/rpm/SOURCES/$(NAME) && go mod vendor
	cd dist/rpm/SOURCES && tar -czf $(NAME).tar.gz $(NAME) && rm -r $(NAME)
	rpmbuild --quiet -ba --nodeps --define '_topdir $(CURDIR)/dist/rpm' $(RPMFLAGS) packaging/kubelet-switch.spec
	rm -rf dist/rpm/BUILD dist/rpm/BUILDROOT

dist/linux-%/kubelet-switch: FORCE
	GOOS=linux GOARCH=$* $(BUILD) -o $@ ./cmd/kubelet-switch
FORCE:

deb: $(ARCHES:%=dist/kubelet-switch_$(VERSION)_%.deb)

# The units and the apt hook depend on the node, so they are not in the package. Its postinst runs `kubelet-switch install` to write them.
dist/kubelet-switch_$(VERSION)_%.deb: dist/linux-%/kubelet-switch
	rm -rf dist/deb
	install -Dm755 -t dist/deb/usr/bin $<
	ln -s kubelet-switch dist/deb/usr/bin/kubectl-kubelet_switch
	$(call manuals,dist/deb)
	install -Dm644 -t dist/deb/usr/share/doc/kubelet-switch README.md CHANGELOG.md docs/* packaging/sysconfig.kubelet-switch
	install -m644 LICENSE dist/deb/usr/share/doc/kubelet-switch/copyright
	install -Dm755 -t dist/deb/DEBIAN packaging/deb/p*
	sed 's/@VERSION@/$(VERSION)/; s/@ARCH@/$*/' packaging/deb/control >dist/deb/DEBIAN/control
	dpkg-deb -Zgzip --root-owner-group --build dist/deb $@
	rm -r dist/deb

dist: $(ARCHES:%=dist/linux-%/kubelet-switch)
	for arch in $(ARCHES); do \
	  tar -czf dist/$(NAME)-linux-$$arch.tar.gz --owner=0 --group=0 --transform 's,^,$(NAME)/,' LICENSE README.md CHANGELOG.md docs \
	    -C packaging kubelet-switch.8 sysconfig.kubelet-switch flatcar.bu Containerfile completions -C ../dist/linux-$$arch kubelet-switch || exit; \
	done
	cd dist && sha256sum $(ARCHES:%=$(NAME)-linux-%.tar.gz) >SHA256SUMS

image: $(ARCHES:%=dist/linux-%/kubelet-switch)
	cd packaging/fleet && go run ./image -o ../../dist/$(NAME).oci.tar -name localhost/kubelet-switch:$(VERSION) \
	  $(foreach arch,$(ARCHES),$(arch)=../../dist/linux-$(arch)/kubelet-switch)

clean:
	rm -rf bin dist
