# Handrail on PostgreSQL. See docs/deployment.md.
services:
  handrail:
    build: .
    depends_on:
      database: {condition: service_healthy}
    # The policy's ${VARIABLES}, and the model's key.
    env_file:
      - {path: handrail.env, required: false}
    environment:
      HANDRAIL_DB: postgresql://handrail@database/handrail
      HANDRAIL_PUBLIC_URL: ${HANDRAIL_PUBLIC_URL:-http://localhost:8700}
      PGPASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
    ports: ["127.0.0.1:8700:8700"]
    volumes: ["${POLICY_FOLDER:-./policy}:/policy:ro"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    # Time to finish the calls and turns in flight.
    stop_grace_period: 5m

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: handrail
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, handrail]
      interval: 2s
      retries: 30
    restart: unless-stopped
    volumes: ["ledger:/var/lib/postgresql/data"]

volumes:
  ledger:
