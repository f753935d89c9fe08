#!/bin/sh
# TYPESAFE_BASE_URL=http://127.0.0.1:8000 TYPESAFE_API_KEY=local sh curl.sh
curl --silent --show-error --fail-with-body "${TYPESAFE_BASE_URL:?}/v1/systemone" \
  -H "Authorization: Bearer ${TYPESAFE_API_KEY:?}" \
  -H 'Content-Type: application/json' \
  --data-raw '{
    "state": "I was charged twice this month.",
    "questions": {
      "team": {
        "type": "choice",
        "instructions": "Who should take this?",
        "criteria": {"billing": "Charges and refunds", "technical": "Faults"}
      }
    }
  }'
