# The files of a release. Two builds of one commit, with the same tools, give the same bytes.
NAME      := kubelet-switch-$(VERSION)
ARCHES    := amd64 arm64
PLATFORMS := $(foreach os,linux darwin windows,$(ARCHES:%=$(os)-%))
# Where the files will be published, with a slash at the end. Only the krew manifest needs it.
URL       :=
export SOURCE_DATE_EPOCH := $(or $(SOURCE_DATE_EPOCH),$(shell git log -1 --format=%ct 2>/dev/null),0)
TAR       := tar --sort=name --owner=0 --group=0 --numeric-owner --mode=go=rX,u+w --mtime=@$(SOURCE_DATE_EPOCH) -I 'gzip -n' -c
RPMBUILD  := rpmbuild --quiet --nodeps --define '_topdir $(CURDIR)/dist/rpm' --define '_buildhost localhost' \
  --define 'use_source_date_epoch_as_buildtime 1' --define 'clamp_mtime_to_source_date_epoch 1' --define 'stamp TAG=$(TAG) COMMIT=$(COMMIT)'

.PHONY: release rpm deb dist image plugin sbom

release:
	@[ -z '$(TAG)' ] || [ '$(TAG)' = v$(VERSION) ] || { echo 'The tag is $(TAG), but the source says $(VERSION).' >&2; exit 1; }
	rm -rf dist
	$(MAKE) dist deb rpm image plugin sbom
	mv dist/rpm/RPMS/*/*.rpm dist/
	for arch in $(ARCHES); do mv dist/linux-$$arch/kubelet-switch dist/$(NAME)-linux-$$arch || exit; done
	rm -r dist/*/ dist/SHA256SUMS
	cd dist && LC_ALL=C && sha256sum * >SHA256SUMS

dist/linux-%/kubelet-switch: FORCE
	GOOS=linux GOARCH=$* $(BUILD) -o $@ ./cmd/kubelet-switch
FORCE:

# The source tarball contains the tracked files and the vendored modules, so rpmbuild needs no network.
rpm:
	rm -rf dist/rpm && mkdir -p dist/rpm/SOURCES/$(NAME)
	git ls-files -z | xargs -0 cp --parents -t dist/rpm/SOURCES/$(NAME)
	cd dist/rpm/SOURCES/$(NAME) && go mod vendor
	cd dist/rpm/SOURCES && $(TAR) -f $(NAME).tar.gz $(NAME) && rm -r $(NAME)
	$(RPMBUILD) -bs $(RPMFLAGS) packaging/kubelet-switch.spec
	$(foreach arch,$(ARCHES),GOARCH=$(arch) $(RPMBUILD) -bb --target $(if $(filter arm64,$(arch)),aarch64,x86_64) $(RPMFLAGS) packaging/kubelet-switch.spec &&) \
	  rm -rf dist/rpm/BUILD dist/rpm/BUILDROOT

deb: $(ARCHES:%=dist/kubelet-switch_$(VERSION)_%.deb)

# The units and the apt hook depend on the node, so they are not in the package. Its postinst runs `kubelet-switch install` to write them.
dist/kubelet-switch_$(VERSION)_%.deb: dist/linux-%/kubelet-switch
	rm -rf dist/deb
	install -Dm755 -t dist/deb/usr/bin $<
	ln -s kubelet-switch dist/deb/usr/bin/kubectl-kubelet_switch
	$(call manuals,dist/deb)
	install -Dm644 -t dist/deb/usr/share/doc/kubelet-switch README.md CHANGELOG.md packaging/sysconfig.kubelet-switch
	cp -r docs dist/deb/usr/share/doc/kubelet-switch/
	install -m644 LICENSE dist/deb/usr/share/doc/kubelet-switch/copyright
	install -Dm755 -t dist/deb/DEBIAN packaging/deb/p*
	sed 's/@VERSION@/$(VERSION)/; s/@ARCH@/$*/' packaging/deb/control >dist/deb/DEBIAN/control
	chmod -R go=rX dist/deb
	dpkg-deb -Zgzip --root-owner-group --build dist/deb $@
	rm -r dist/deb

dist: $(ARCHES:%=dist/linux-%/kubelet-switch)
	for arch in $(ARCHES); do \
	  $(TAR) -f dist/$(NAME)-linux-$$arch.tar.gz --transform 's,^,$(NAME)/,' LICENSE README.md CHANGELOG.md docs \
	    -C packaging kubelet-switch.8 sysconfig.kubelet-switch flatcar.bu Containerfile completions -C ../dist/linux-$$arch kubelet-switch || exit; \
	done
	cd dist && sha256sum $(ARCHES:%=$(NAME)-linux-%.tar.gz) >SHA256SUMS

image: $(ARCHES:%=dist/linux-%/kubelet-switch)
	cd packaging/fleet && go run ./image -o ../../dist/$(NAME).oci.tar -name localhost/kubelet-switch:$(VERSION) \
	  $(foreach arch,$(ARCHES),$(arch)=../../dist/linux-$(arch)/kubelet-switch)

plugin: $(PLATFORMS:%=dist/kubectl-$(NAME)-%.tar.gz)
	packaging/krew-manifest $(VERSION) '$(URL)' $^ >dist/kubelet-switch.yaml

dist/kubectl-$(NAME)-%.tar.gz: FORCE
	rm -rf dist/plugin
	GOOS=$(firstword $(subst -, ,$*)) GOARCH=$(lastword $(subst -, ,$*)) $(BUILD) -o dist/plugin/ ./cmd/kubectl-kubelet_switch
	cp LICENSE dist/plugin/
	cd dist/plugin && $(TAR) -f ../$(@F) *

# The plugin uses a subset of these modules.
sbom: dist/linux-$(firstword $(ARCHES))/kubelet-switch
	go run -trimpath github.com/CycloneDX/cyclonedx-gomod/cmd/cyclonedx-gomod@v1.10.0 bin -json -noserial -notimestamp -std \
	  -version v$(VERSION) -output dist/$(NAME).cdx.json $<
