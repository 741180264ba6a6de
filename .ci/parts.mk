# The order of CI's parts, each a target of the Makefile. One starts once those after its colon have passed.
all: test-alone

images: programs
lint test-together: setup
test-local: test-together programs
test-cluster: test-together images
test-alone: lint test-local test-cluster

# The other tests run beside these, and an idle daemon costs CPU for as long as its test is kept waiting.
VARIABLES_test-cluster := WORKERS=2

PARTS := setup programs images lint test-together test-local test-cluster test-alone
.PHONY: all $(PARTS)
$(PARTS):
	@$(VARIABLES_$@) bash .ci/part $@ $^
