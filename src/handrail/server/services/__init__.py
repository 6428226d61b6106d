"""Operations that the API and the console share."""
